// BackPressure: holds back the sources whose work has overfilled some destination.
//
// When a handler leaves a destination full, what else comes from its source waits in a *lane*, in
// order, and still counts as load. Other sources go on.
//
// Holds can form a circle, in which everyone waits for the next. Two rules open every circle,
// although nobody knows its shape. Both use the probes that a hold sends to its destination.
//
// - *Pressure.* A mailbox that is probed lets its largest lane pass to any destination that is no
//   fuller than itself. So the fullest mailbox of a circle always moves.
// - *Loans.* An endpoint that is waiting for a reply passes the probe on to where its ask lies. If
//   that is in a lane, the lane passes under the same condition. What passes on a loan goes on
//   counting as load (*debt*) until the hold ends, or pressure pays it off. Otherwise each ask
//   would make room for more.
//
// Threads: the cell's turn.
#pragma once

#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/policies/lane.hpp>

namespace missive::detail {

class BackPressure final : public Policy, private Lane::Owner {
public:
    // A stopping endpoint has a bounded amount left to do, so it ignores its holds. Strict ones it
    // keeps for `patienceAtStop`, and then refuses the asks in their lanes.
    BackPressure(Cell& cell, Duration patienceAtStop) noexcept
        : Policy(Rank::BackPressure), cell_(cell), patienceAtStop_(patienceAtStop) {}

    // Work from `source` has left the destination full. That is judged after the running handler.
    void noteOverfull(SourceId source, Destination& destination, bool isReaction) {
        Entry* entry = find(source);
        if (entry == nullptr) {
            Lane::Owner& owner = *this;
            entry = &lanes_.try_emplace(source, cell_, owner, source).first->second;
            byAge_.push(*entry);
        }
        if (entry->noteOverfull(destination, isReaction)) {
            cell_.putFirst(reviewOf(source));
        }
    }

    // Returns false if what the probe's sender waits for is in no lane here.
    bool answer(const Probe& probe) {
        Entry* lane = find(probe.sender);
        int candidates = 64; // any number finds the largest of a few lanes, and bounds the search
        for (Entry* each = byAge_.front(); each != nullptr && candidates-- > 0;
             each = each->newer) {
            nominate(*each);
        }
        if (resumption_ != nullptr) {
            lane = find(resumption_->source());
        } else if (!probe.isPassedOn() && !isPeer(probe.sender)) {
            lane = largest_;
        }
        const bool hasWork = lane != nullptr && (lane->hasWork() || resumption_ != nullptr);
        if (lane != nullptr) {
            lane->press(probe.fill, probe.isPassedOn());
            review(*lane);
        }
        return hasWork;
    }

    bool intercept(Envelope& envelope) noexcept override {
        const bool isReleased = &envelope == std::exchange(released_, nullptr);
        Entry* const lane = envelope.servesForeignAwait ? nullptr : find(envelope.source());
        if (lane == nullptr) {
            return false;
        }
        if (isReleased) {
            return lane->refusesAsks && refuseIfAsk(envelope);
        }
        if (envelope.isSignal) { // the handler that has paused the cell is about to resume
            // A strict hold may last for ever, and so must not keep other sources waiting.
            resumption_ = lane->blocksReactions() && !lane->isHeldStrictly() ? &envelope : nullptr;
            return resumption_ != nullptr;
        }
        const bool waits = lane->setAside(envelope);
        update(*lane);
        return waits;
    }

    // What was held back is older than anything in the mailbox, so it goes first.
    Envelope* beforeNext() noexcept override {
        while (Entry* const lane = ready_.front()) {
            if (!lane->refusesAsks && lane->noteIfRepliesPileUp()) {
                review(*lane);
            }
            released_ = lane->take();
            if (released_ != nullptr) {
                return released_;
            }
            ready_.pop()->isReady = false;
            update(*lane);
        }
        return nullptr;
    }

    void onInterrupt() noexcept override {
        for (Entry* next = byAge_.front(); next != nullptr;) {
            review(*std::exchange(next, next->newer));
        }
    }

    bool mayFinish() noexcept override {
        for (Entry* each = byAge_.front(); each != nullptr; each = each->newer) {
            if (each->hasWork()) {
                return false;
            }
            each->lift();
        }
        return true;
    }

private:
    struct Entry : Lane {
        using Lane::Lane;

        bool refusesAsks = false;
        bool isReady = false; // it is in ready_
        Entry* nextReady = nullptr;
        Entry* older = nullptr;
        Entry* newer = nullptr;
    };

    static bool isPeer(SourceId source) noexcept { return (source & peerBit) != 0; }

    Entry* find(SourceId source) noexcept {
        const auto found = lanes_.find(source);
        return found != lanes_.end() ? &found->second : nullptr;
    }

    Envelope& reviewOf(SourceId source) override {
        return makeSignal([this, source] {
            currentContext.lastOverfull = nullptr;
            if (Entry* const lane = find(source)) {
                review(*lane);
            }
        });
    }

    void review(Entry& lane) {
        lane.review();
        if (lane.isHeld() && (!cell_.isOpen() || cell_.dispatcher().isStopping())) {
            lane.refusesAsks = lane.isHeldStrictly() && hasLostPatience();
            if (lane.refusesAsks || !lane.isHeldStrictly()) {
                lane.lift();
            }
        }
        if (resumption_ != nullptr && resumption_->source() == lane.source && !lane.isBlocked()) {
            cell_.putFirst(*std::exchange(resumption_, nullptr));
        }
        update(lane);
    }

    // Files the lane according to its state. May erase it.
    [[gnu::noinline]] void update(Entry& lane) noexcept {
        nominate(lane);
        if (lane.isBlocked() || lane.isReady) {
            return;
        }
        if (lane.hasWork()) {
            lane.isReady = true;
            ready_.push(lane);
        } else if (!lane.isHeld()) {
            largest_ = largest_ != &lane ? largest_ : nullptr;
            byAge_.remove(lane);
            lanes_.erase(SourceId{lane.source});
        }
    }

    // Each lane is nominated when it grows and at each of its reviews, so `largest_` is soon right
    // without a full search. A peer's lane takes no part: it has a load, and so a pressure, of its
    // own.
    [[gnu::noinline]] void nominate(Entry& lane) noexcept {
        if (!isPeer(lane.source) && lane.isHeld() &&
            (largest_ == nullptr || !largest_->isHeld() || lane.size() > largest_->size())) {
            largest_ = &lane;
        }
    }

    bool hasLostPatience() {
        if (!patience_) {
            patience_ = delayFor(cell_, patienceAtStop_);
            patience_->whenSettled([cell = Ptr(&cell_)](Promise& /*over*/) { cell->interrupt(); });
        }
        return patience_->isSettled();
    }

    bool refuseIfAsk(Envelope& envelope) noexcept {
        if (envelope.kind != Envelope::Kind::Ask) {
            return false;
        }
        Receipt receipt;
        receipt.add(envelope);
        envelope.refuse(cell_, {Errc::Overloaded, "the endpoint has stopped while earlier replies "
                                                  "were still unread"});
        cell_.book(receipt);
        return true;
    }

    Cell& cell_; // it owns this policy, and opens no signal once it has let go of it
    const Duration patienceAtStop_;
    Ptr<Promise> patience_;

    RetryingMap<SourceId, Entry> lanes_;
    // Ids are addresses, and going through lanes in their order would make simulations differ.
    IntrusiveList<Entry, &Entry::newer, &Entry::older> byAge_;
    IntrusiveList<Entry, &Entry::nextReady> ready_; // those that may have something to give back
    Entry* largest_ = nullptr;

    Envelope* resumption_ = nullptr; // of a handler that has paused the cell and is held back
    Envelope* released_ = nullptr;   // on its way back to the cell
};

} // namespace missive::detail
