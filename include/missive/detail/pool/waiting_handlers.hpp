// WaitingHandlers: what the workers in get() or askSync() are waiting for. While WaitLimits holds
// the backlog back, it lets out the endpoints that owe them an answer.
//
// Threads: any. Ownership: none. It only compares the addresses of the targets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <mutex>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/pool/shared_queue.hpp>
#include <missive/detail/pool/wait_limits.hpp>

namespace missive::detail {

class WaitingHandlers {
public:
    explicit WaitingHandlers(std::size_t maxThreads) noexcept : limits_(maxThreads) {}

    const WaitLimits& limits() const noexcept { return limits_; }

    // A local endpoint is one object that is both a promise's Target and a Job. So `target` is the
    // address of the whole object, as dynamic_cast<const void*> gives it.
    bool tryAdd(const void* target) noexcept {
        const std::lock_guard guard(mutex_);
        if (!limits_.tryBeginWait()) {
            return false;
        }
        targets_.insert(placeOf(target), target);
        return true;
    }

    void remove(const void* target) noexcept {
        const std::lock_guard guard(mutex_);
        targets_.erase(placeOf(target));
        limits_.endWait();
    }

    // Once in each of the watchdog's rounds.
    void promoteTargets(SharedQueue& queue) noexcept {
        const std::lock_guard guard(mutex_);
        limits_.countRound();
        if (limits_.holdsBacklog()) {
            queue.promote([this](const Job& job) {
                const void* const target = dynamic_cast<const void*>(&job);
                const auto place = placeOf(target);
                return place != targets_.end() && *place == target;
            });
        }
    }

private:
    RetryingVector<const void*>::iterator placeOf(const void* target) noexcept {
        return std::lower_bound(targets_.begin(), targets_.end(), target, std::less<>());
    }

    std::mutex mutex_; // guards the rest
    WaitLimits limits_;
    RetryingVector<const void*> targets_; // sorted, with an entry for each waiter
};

} // namespace missive::detail
