// Lane: the work from one source that back-pressure has set aside, and the hold that keeps it
// there. back_pressure.hpp explains pressure, loans and debt.
//
// Threads: the cell's turn.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include <missive/detail/policies/hold.hpp>
#include <missive/detail/policies/marker.hpp>

namespace missive::detail {

class Lane {
public:
    class Owner {
    public:
        // Makes a signal that calls review() on the lane of that source.
        virtual Envelope& reviewOf(SourceId source) = 0;

    protected:
        ~Owner() = default;
    };

    Lane(Cell& cell, Owner& owner, SourceId id) noexcept : source(id), cell_(cell), owner_(owner) {}

    bool isHeld() const noexcept { return hold_.has_value(); }
    bool isHeldStrictly() const noexcept { return hold_ && hold_->isStrict(); }
    bool isBlocked() const noexcept { return overfull_ || (hold_ && !isPassing_); }
    bool hasWork() const noexcept { return !queue_.empty() || !reactions_.empty(); }
    bool blocksReactions() const noexcept { return holdsReactions_ && isBlocked(); }
    double size() const noexcept { return fractionOf(load_ + debt_); }

    // The running handler has left a destination full. Only the fullest is waited for: any other
    // that stays full becomes the fullest soon enough. True if it is the handler's first.
    bool noteOverfull(Destination& destination, bool isReaction) {
        holdsReactions_ |= isReaction;
        const bool isFirst = !overfull_;
        if (isFirst || destination.fill() > overfull_->fill()) {
            overfull_ = Ptr(&destination);
        }
        return isFirst;
    }

    // Returns whether the source is a peer whose replies pile up. That counts as overfilling.
    bool noteIfRepliesPileUp() {
        return creditLine_ && creditLine_->seemsFull && !isBlocked() && creditLine_->fill() >= 1 &&
               noteOverfull(*creditLine_, false);
    }

    // Returns false if the envelope need not wait.
    bool setAside(Envelope& envelope) {
        if (envelope.kind == Kind::Reaction || envelope.kind == Kind::Resumption) {
            const bool waits = holdsReactions_ || !reactions_.empty();
            if (waits) {
                reactions_.push(envelope);
            }
            return waits;
        }
        queue_.push(envelope);
        if (envelope.isMessage()) {
            load_ += {1, envelope.bytes};
        }
        if (envelope.creditLine() != nullptr && debt_.messages == 0) {
            creditLine_ = Ptr(envelope.creditLine());
        }
        // Whoever waits for this ask may be the very destination that the lane waits for.
        if (envelope.kind == Kind::Ask && asks_++ == 0 && hold_ && !isPassing_) {
            hold_->probeNow();
        }
        return true;
    }

    // The next envelope that may go on. Reactions come first, since they add no new asks.
    Envelope* take() noexcept {
        if (isBlocked() || !reactions_.empty()) {
            return isBlocked() ? nullptr : reactions_.pop();
        }
        // A marker would tell its sender that there is room, which debt denies.
        while (isOnLoan_ && !queue_.empty() && queue_.front()->kind == Kind::Marker) {
            Marker::keep(*queue_.pop(), markers_);
        }
        Envelope* const envelope = queue_.pop();
        if (envelope != nullptr && envelope->isMessage()) {
            const Load load{1, envelope->bytes};
            load_ -= load;
            asks_ -= envelope->kind == Kind::Ask ? 1 : 0;
            if (isOnLoan_) {
                addDebt(load);
            } else {
                pressure_ -= fractionOf(load);
            }
        }
        return envelope;
    }

    // Call review() next. A loan is taken only if it lets the lane pass, and then it stays until
    // pressure would do as well.
    void press(double fill, bool isLoan) {
        if (hold_ && (fill >= hold_->destination().fill() || (!isLoan && !isOnLoan_))) {
            pressure_ = fill;
            isOnLoan_ = isLoan;
        }
    }

    // Decides anew whether the lane is blocked, passes in spite of its hold, or is free.
    void review() {
        if (const Ptr<Destination> overfull = std::move(overfull_)) {
            holdFor(overfull);
        }
        if (hold_ && hold_->hasEnded() && mustRenew()) {
            const Ptr<Destination> same(&hold_->destination());
            hold_.emplace(cell_, same, same->fill(), owner_.reviewOf(source));
        } else if (hold_ && hold_->hasEnded()) {
            lift();
        }
        if (hold_ && pressure_ > 0 && hold_->destination().fill() <= pressure_) {
            isPassing_ = true;
            if (!isOnLoan_) {
                forgiveDebt();
            }
        }
    }

    void lift() noexcept {
        hold_.reset();
        isPassing_ = holdsReactions_ = false;
        pressure_ = std::exchange(isOnLoan_, false) ? 0 : pressure_;
        forgiveDebt();
    }

    const SourceId source;

private:
    using Kind = Envelope::Kind;

    // How much fuller than its pressure a lane may make a destination. Without it, a circle across
    // the network would move one message for each round trip.
    static constexpr double slack = 1.0 / 8;

    double fractionOf(const Load& load) const noexcept {
        return load.fractionOf(cell_.dispatcher().limits.capacity);
    }

    void holdFor(const Ptr<Destination>& destination) {
        const double fill = destination->fill();
        if (fill < 1) {
            return;
        }
        const bool wasBlocked = hold_ && !isPassing_;
        isPassing_ = !wasBlocked && fill <= pressure_ + slack;
        if (!hold_ ||
            (destination.get() != &hold_->destination() && fill > hold_->destination().fill())) {
            hold_.emplace(cell_, destination, fill, owner_.reviewOf(source));
        }
        if (!wasBlocked && !isPassing_ && pressure_ > 0) { // pass the pressure on
            hold_->probeNow();
        }
    }

    // Whether a hold that has expired starts again. Lifting it would forgive the debt, so one with
    // debt is renewed while its destination makes progress.
    bool mustRenew() {
        if (debt_.messages == 0) {
            return false;
        }
        const std::uint64_t before = std::exchange(progress_, hold_->destination().progress());
        return hold_->hasExpired() && progress_ != before;
    }

    void addDebt(const Load& load) noexcept {
        if (debt_.messages == 0) {
            progress_ = hold_->destination().progress();
        }
        debt_ += load;
        Receipt nothing;
        creditLine_ ? creditLine_->setDebt(debt_) : cell_.adjustLoad(nothing, load);
    }

    [[gnu::noinline]] void forgiveDebt() noexcept {
        Receipt repaid;
        repaid.load = std::exchange(debt_, {});
        if (repaid.load.messages > 0) {
            creditLine_ ? creditLine_->setDebt({}) : cell_.adjustLoad(repaid);
        }
        while (Envelope* const marker = markers_.pop()) {
            marker->open(nullptr);
        }
    }

    Cell& cell_;
    Owner& owner_;

    EnvelopeList queue_;     // messages, events and markers
    EnvelopeList reactions_; // to the replies that this source's work has asked for
    EnvelopeList markers_;   // those that a loan has passed over
    Load load_;              // of queue_
    std::uint64_t asks_ = 0; // in queue_
    Load debt_;
    std::uint64_t progress_ = 0; // of the destination, when the debt began or was last renewed
    Ptr<CreditLine> creditLine_; // where the debt counts, if the source is a peer

    Ptr<Destination> overfull_; // until the running handler has ended
    std::optional<Hold> hold_;
    bool holdsReactions_ = false; // they go on until one of them overfills something

    double pressure_ = 0;
    bool isOnLoan_ = false;  // the pressure is borrowed
    bool isPassing_ = false; // the pressure overrides the hold
};

} // namespace missive::detail
