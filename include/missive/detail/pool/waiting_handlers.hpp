// WaitingHandlers: what the workers in get() or askSync() are waiting for. While WaitLimits holds
// the backlog back, it lets out the endpoints that owe them an answer.
//
// Threads: any. Ownership: none. It only compares the addresses of the targets.
#pragma once

#include <cstddef>
#include <cstdint>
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
        targets_.append(keyOf(target), true);
        return true;
    }

    void remove(const void* target) noexcept {
        const std::lock_guard guard(mutex_);
        targets_.erase(keyOf(target));
        limits_.endWait();
    }

    // Once in each of the watchdog's rounds.
    void promoteTargets(SharedQueue& queue) noexcept {
        const std::lock_guard guard(mutex_);
        limits_.countRound();
        if (limits_.holdsBacklog()) {
            queue.promote([this](const Job& job) {
                return targets_.contains(keyOf(dynamic_cast<const void*>(&job)));
            });
        }
    }

private:
    static std::uintptr_t keyOf(const void* target) noexcept {
        return reinterpret_cast<std::uintptr_t>(target);
    }

    std::mutex mutex_; // guards the rest
    WaitLimits limits_;
    RetryingMap<std::uintptr_t, bool> targets_; // an entry for each waiter
};

} // namespace missive::detail
