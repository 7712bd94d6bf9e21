// UrgentTimers: lets the ticks of urgent timers go ahead of an endpoint's messages.
//
// Such a tick arrives as a signal, to get to the front. But it runs the user's code, so it waits
// here until no handler is suspended, and then goes on as an ordinary envelope.
//
// Threads: the cell's turn.
#pragma once

#include <utility>

#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

class UrgentTimers final : public Policy {
public:
    explicit UrgentTimers(Cell& cell) noexcept : Policy(Rank::UrgentTimers), cell_(cell) {}

    bool intercept(Envelope& envelope) noexcept override {
        if (!envelope.isUrgent || envelope.servesForeignAwait) {
            return false;
        }
        envelope.isUrgent = envelope.isSignal = false;
        due_.push(envelope);
        return true;
    }

    // Ticks take turns with other work, which a timer that is always due would starve.
    Envelope* beforeNext() noexcept override {
        const bool isOthersTurn = std::exchange(wentLast_, false);
        if (due_.empty()) {
            return nullptr;
        }
        if (isOthersTurn) {
            cell_.notify(makeSignal([] {})); // if there is no other work, this brings the cell back
            return nullptr;
        }
        wentLast_ = true;
        return due_.pop();
    }

private:
    Cell& cell_; // it owns this policy
    EnvelopeList due_;
    bool wentLast_ = false;
};

} // namespace missive::detail
