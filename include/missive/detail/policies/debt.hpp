// Debt: the messages that a lane has let pass on a loan, and that go on counting as load.
// back_pressure.hpp explains loans.
//
// Threads: the cell's turn.
#pragma once

#include <missive/detail/dispatch/cell.hpp>
#include <missive/detail/policies/marker.hpp>

namespace missive::detail {

class Debt {
public:
    explicit Debt(Cell& cell) noexcept : cell_(cell) {}

    bool empty() const noexcept { return amount_.messages == 0; }
    const Load& amount() const noexcept { return amount_; }

    // A peer's debt counts on its credit line, and any other in the mailbox.
    CreditLine* creditLine() const noexcept { return creditLine_.get(); }
    void setCreditLine(CreditLine& line) noexcept {
        if (empty()) {
            creditLine_ = Ptr(&line);
        }
    }

    void add(const Load& load) noexcept {
        amount_ += load;
        creditLine_ ? creditLine_->setDebt(amount_) : cell_.addLoad(load);
    }

    // A marker would tell its sender that there is room, so it waits until all is forgiven.
    void keep(Envelope& marker) noexcept { Marker::keep(marker, markers_); }

    void forgiveAll() noexcept { leave({}); }
    void forgiveHalf() noexcept {
        leave(amount_.messages > 1 ? Load{amount_.messages / 2, amount_.bytes / 2} : Load());
    }

private:
    [[gnu::noinline]] void leave(const Load& rest) noexcept {
        if (!empty()) {
            Receipt forgiven;
            forgiven.load = amount_ - rest;
            amount_ = rest;
            creditLine_ ? creditLine_->setDebt(rest) : cell_.book(forgiven);
        }
        while (empty() && !markers_.empty()) {
            markers_.pop()->open(nullptr);
        }
    }

    Cell& cell_;
    Ptr<CreditLine> creditLine_;
    Load amount_;
    EnvelopeList markers_;
};

} // namespace missive::detail
