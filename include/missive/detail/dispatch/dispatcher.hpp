// Dispatcher: what the cells and promises of one env share, and ask of it.
//
// Threads: any.
#pragma once

#include <atomic>
#include <cstdint>

#include <missive/api/time.hpp>
#include <missive/detail/base/cause.hpp>
#include <missive/detail/base/load.hpp>
#include <missive/detail/base/shards.hpp>

namespace missive::detail {

class Promise;
class Target;

struct MailboxLimits {
    Load capacity; // from here on senders are slowed
    Load maximum;  // from here on they are refused
};

enum class Stage : std::uint8_t {
    Running,
    Stopping, // only the env's own handlers may still start work
    Overdue,  // shutdownTimeout has passed: what is queued becomes dead letters
};

class Dispatcher : public ShardedCounted {
public:
    explicit Dispatcher(const MailboxLimits& mailboxes) noexcept : limits(mailboxes) {}

    // In the child of a fork, an inherited env counts as stopped. See fork.hpp.
    bool isInherited() const noexcept { return process.isInherited(); }
    bool isStopping() const noexcept { return stage != Stage::Running || isInherited(); }

    virtual TimePoint now() const noexcept = 0;
    virtual Ptr<Promise> delayUntil(Target& owner, TimePoint deadline) = 0;

    // Fails the promise with an error that also names its message and its target.
    virtual void fail(Promise& promise, const Cause& cause) noexcept = 0;
    // Its alarm has rung, or was cancelled because the env has ended.
    virtual void expire(Promise& promise, bool isCancelled) noexcept = 0;
    // Disarms the promise's alarm, and counts it if it has failed. Called under its lock.
    virtual void recordOutcome(Promise& promise) noexcept = 0;

    alignas(64) const MailboxLimits limits; // every turn reads these, so they keep off the counts
    const ProcessStamp process;
    std::atomic<Stage> stage{Stage::Running};
    std::atomic<bool> isKilled{false}; // of the user's code, only destructors may still run
};

} // namespace missive::detail
