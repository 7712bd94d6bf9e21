// ProbeRouter: takes a probe that has reached an endpoint to what its sender is really waiting for.
// That is a lane here, or an ask made from here. See policies/back_pressure.hpp.
//
// Threads: any, except where noted. Ownership: its endpoint.
#pragma once

#include <concepts>

#include <missive/detail/policies/back_pressure.hpp>

namespace missive::detail {

class ProbeRouter {
public:
    // Exists while a handler waits on its thread for a reply.
    struct BlockedAsk {
        BlockedAsk(ProbeRouter& owner, Promise& ask) noexcept : router(owner), promise(ask) {
            const Locked guard(router.lock_);
            router.blocked_.push(*this);
        }
        BlockedAsk(const BlockedAsk&) = delete;
        BlockedAsk& operator=(const BlockedAsk&) = delete;
        ~BlockedAsk() {
            const Locked guard(router.lock_);
            router.blocked_.remove(*this);
        }

        ProbeRouter& router;
        Promise& promise;
        BlockedAsk* older = nullptr;
        BlockedAsk* newer = nullptr;
    };

    // A blocked handler keeps the cell from opening a signal, so its ask must be followed at once.
    Ptr<Promise> blockedAsk() {
        const Locked guard(lock_);
        return Ptr(blocked_.empty() ? nullptr : &blocked_.front()->promise);
    }

    // Returns whether a probe may be sent to the cell's turn, which must then call route(). Probes
    // are repeated, so a surplus can be dropped.
    bool admit() noexcept {
        constexpr unsigned mostQueued = 16;
        const Locked guard(lock_);
        const bool hasRoom = queued_ < mostQueued;
        queued_ += hasRoom ? 1 : 0;
        return hasRoom;
    }

    // In the cell's turn. Returns the ask to pass the probe on to, if there is one.
    Ptr<Promise> route(const Probe& probe, Cell& cell, BackPressure* lanes) {
        Locked guard(lock_);
        --queued_;
        guard.unlock();
        const auto pausesCell = [](const Callback& each) { return each.isSignal; };
        Ptr<Promise> ask = cell.isPaused() ? newestAsk(cell, pausesCell) : nullptr;
        if (ask || (lanes != nullptr && lanes->answer(probe))) {
            return ask;
        }
        // The sender's message may have been handled, with its reply put off until another comes.
        return newestAsk(cell, [&](const Callback& each) { return each.source() == probe.sender; });
    }

private:
    template <std::predicate<const Callback&> Filter>
    static Ptr<Promise> newestAsk(Cell& cell, const Filter& filter) {
        const auto matches = [&](const Callback& each) {
            return each.promise().isAsk() && !each.promise().isSettled() && filter(each);
        };
        const auto asks = cell.callbacks().promisesOf(matches, 1);
        return asks.empty() ? nullptr : asks.front();
    }

    SpinLock lock_; // guards the rest
    IntrusiveList<BlockedAsk, &BlockedAsk::newer, &BlockedAsk::older> blocked_;
    unsigned queued_ = 0;
};

} // namespace missive::detail
