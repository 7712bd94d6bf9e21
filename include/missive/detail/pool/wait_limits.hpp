// WaitLimits: bounds the workers that wait in get() or askSync(), without freezing the env.
//
// They are counted apart from `maxThreads`, so there is always a thread for what they wait for. But
// any job that starts may be one more waiter, so there are three limits:
//
// - At `maxThreads` waiters, the backlog of the shared queue is held back.
// - If another `maxThreads` begin to wait meanwhile, so is what arrives from the network.
// - At 16 times `maxThreads`, a further wait fails at once.
//
// The pool cannot see every dependency: a waiter's answer may hang on a job that is held back. So
// when jobs have been held for long, they are let through until some wait ends.
//
// Threads: any may ask what is held back. The rest is for one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

class WaitLimits {
public:
    static constexpr std::uint32_t roundsOfPatience = 160; // about a tenth of a second

    explicit WaitLimits(std::size_t maxThreads) noexcept : maxThreads_(maxThreads) {}

    bool holdsBacklog() const noexcept { return holdsBacklog_; }
    bool holdsNetwork() const noexcept { return holdsNetwork_; }

    bool tryBeginWait() noexcept {
        if (waitersReachMaxThreadsTimes(16)) {
            return false;
        }
        ++waiting_;
        publish();
        return true;
    }

    void endWait() noexcept {
        --waiting_;
        // The backlog gets at least one whole round, or one busy waiter could starve it.
        if (!waitersReachMaxThreadsTimes(1) || roundsHeld_ > roundsOfPatience) {
            roundsHeld_ = 0;
        }
        publish();
    }

    // Once in each of the watchdog's rounds.
    void countRound() noexcept {
        if (waitersReachMaxThreadsTimes(1) && roundsHeld_ <= roundsOfPatience) {
            ++roundsHeld_;
            publish();
        }
    }

private:
    bool waitersReachMaxThreadsTimes(std::size_t multiple) const noexcept {
        return waiting_ / multiple >= maxThreads_;
    }

    void publish() noexcept {
        if (!holdsBacklog_) {
            waitingBeforeHold_ = waiting_;
        }
        holdsBacklog_ = waitersReachMaxThreadsTimes(1) && roundsHeld_ < roundsOfPatience;
        holdsNetwork_ = holdsBacklog_ && waiting_ >= waitingBeforeHold_ + maxThreads_;
    }

    const std::size_t maxThreads_;
    std::size_t waiting_ = 0;
    std::size_t waitingBeforeHold_ = 0;
    std::uint32_t roundsHeld_ = 0;
    Relaxed<bool> holdsBacklog_;
    Relaxed<bool> holdsNetwork_;
};

} // namespace missive::detail
