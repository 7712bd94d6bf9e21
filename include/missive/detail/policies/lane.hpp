// Lane: the work from one source that back-pressure has set aside, and the hold that keeps it
// there. back_pressure.hpp explains pressure, loans and debt.
//
// Threads: the cell's turn.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include <missive/detail/policies/debt.hpp>
#include <missive/detail/policies/hold.hpp>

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

    Lane(Cell& cell, Owner& owner, SourceId id) noexcept
        : source(id), cell_(cell), owner_(owner), debt_(cell) {}

    bool isHeld() const noexcept { return hold_.has_value(); }
    bool isHeldStrictly() const noexcept { return hold_ && hold_->isStrict(); }
    bool isBlocked() const noexcept { return overfull_ || (hold_ && !isPassing_); }
    bool hasWork() const noexcept { return !queue_.empty() || !reactions_.empty(); }
    bool blocksReactions() const noexcept { return holdsReactions_ && isBlocked(); }
    double size() const noexcept { return fractionOf(load_ + debt_.amount()); }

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
        CreditLine* const peer = debt_.creditLine();
        return peer != nullptr && peer->seemsFull && !isBlocked() && peer->fill() >= 1 &&
               noteOverfull(*peer, false);
    }

    // Returns false if the envelope need not wait.
    bool setAside(Envelope& envelope) {
        if (envelope.kind == Kind::Reaction || envelope.kind == Kind::Resumption) {
            const bool waits = holdsReactions_ || !reactions_.empty();
            if (waits) {
                reactions_.push(envelope);
                load_ += envelope.weight();
            }
            return waits;
        }
        queue_.push(envelope);
        load_ += envelope.weight();
        if (CreditLine* const peer = envelope.creditLine()) {
            debt_.setCreditLine(*peer);
        }
        // Whoever waits for this ask may be the very destination that the lane waits for.
        if (envelope.kind == Kind::Ask && asks_++ == 0 && hold_ && !isPassing_) {
            hold_->probeNow();
        }
        return true;
    }

    // The next envelope that may go on. Reactions come first, since they add no new asks.
    Envelope* take() noexcept {
        isPassing_ = isPassing_ && !isPressedTooFar();
        if (isBlocked()) {
            return nullptr;
        }
        while (isOnLoan_ && !queue_.empty() && queue_.front()->kind == Kind::Marker) {
            debt_.keep(*queue_.pop());
        }
        Envelope* const envelope = (reactions_.empty() ? queue_ : reactions_).pop();
        if (envelope == nullptr) {
            return nullptr;
        }
        load_ -= envelope->weight();
        asks_ -= envelope->kind == Kind::Ask ? 1 : 0;
        if (!isOnLoan_) {
            pressure_ -= fractionOf(envelope->weight());
        } else if (envelope->isMessage()) {
            progress_ = debt_.empty() ? hold_->destination().progress() : progress_;
            debt_.add(envelope->weight());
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
        if (hold_ && pressure_ > 0) {
            applyPressure(hold_->destination().fill());
        }
    }

    void lift() noexcept {
        hold_.reset();
        isPassing_ = holdsReactions_ = false;
        pressure_ = std::exchange(isOnLoan_, false) ? 0 : pressure_;
        debt_.forgiveAll();
    }

    const SourceId source;

private:
    using Kind = Envelope::Kind;

    // How much fuller than its pressure a lane may make a destination. Without it, a circle across
    // the network would move one message for each round trip.
    static constexpr double slack = 1.0 / 8;

    // A peer's pressure is only its word, so it must not fill a destination past that peer's bound.
    bool isPressedTooFar() const noexcept {
        const CreditLine* const peer = queue_.empty() ? nullptr : queue_.front()->creditLine();
        return peer != nullptr &&
               hold_->destination().fill() > peer->highestPressure(queue_.front()->bytes);
    }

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

    // Pressure pays off debt before it moves messages. It pays half at a time, as it would have
    // evened out the two mailboxes. Paying all would let a feeder fill one on each lap of a circle.
    void applyPressure(double fill) {
        if (fill > pressure_) {
            return;
        }
        while (!isOnLoan_ && !debt_.empty() && fill <= pressure_) {
            pressure_ -= fractionOf(debt_.amount()) / 2;
            debt_.forgiveHalf();
        }
        isPassing_ = fill <= pressure_;
        if (!isPassing_) { // the destination is the fuller now
            hold_->probeNow();
        } else if (!isOnLoan_) {
            debt_.forgiveAll();
        }
    }

    // Whether a hold that has expired starts again. Lifting it would forgive the debt, so one with
    // debt is renewed while its destination makes progress.
    bool mustRenew() {
        if (debt_.empty()) {
            return false;
        }
        const std::uint64_t before = std::exchange(progress_, hold_->destination().progress());
        return hold_->hasExpired() && progress_ != before;
    }

    Cell& cell_;
    Owner& owner_;

    EnvelopeList queue_;     // messages, events and markers
    EnvelopeList reactions_; // to the replies that this source's work has asked for
    Load load_;              // of those two
    std::uint64_t asks_ = 0; // in queue_
    Debt debt_;
    std::uint64_t progress_ = 0; // of the destination, when the debt began or was last renewed

    Ptr<Destination> overfull_; // until the running handler has ended
    std::optional<Hold> hold_;
    bool holdsReactions_ = false; // they go on until one of them overfills something

    double pressure_ = 0;
    bool isOnLoan_ = false;  // the pressure is borrowed
    bool isPassing_ = false; // the pressure overrides the hold
};

} // namespace missive::detail
