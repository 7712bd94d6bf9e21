// Poller: the I/O that idle workers wait in. PollToken: the right to use it, which one thread has
// at a time.
//
// Threads: any. Ownership: the token shares the poller with the env's platform.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

class Poller {
public:
    Poller() = default;
    Poller(const Poller&) = delete;
    Poller& operator=(const Poller&) = delete;
    virtual ~Poller() = default;

    // Deals with one event, if there is one. Returns whether there was.
    virtual bool poll() noexcept = 0;

    // Sleeps until there is an event, and deals with it.
    virtual void wait() noexcept = 0;

    // Any thread: ends the current or the next wait().
    virtual void interrupt() noexcept = 0;
};

class alignas(64) PollToken {
public:
    // What a thread that has other work deals with at one go.
    static constexpr unsigned eventsPerBatch = 64;

    // Once. Until then the token cannot be taken.
    void attach(std::shared_ptr<Poller> poller) noexcept {
        owned_ = std::move(poller);
        poller_.store(owned_.get(), std::memory_order_release); // pairs with poller()
    }
    Poller* poller() const noexcept { return poller_.load(std::memory_order_acquire); }
    bool isAttached() const noexcept { return poller() != nullptr; }

    bool isFree() const noexcept {
        return isAttached() && !isTaken_.load(std::memory_order_relaxed);
    }

    // Acquire and release make each holder see what the last one did.
    bool tryTake() noexcept {
        return isFree() && !isTaken_.exchange(true, std::memory_order_acquire);
    }
    void release() noexcept {
        wasUsed_ = true;
        isTaken_.store(false, std::memory_order_release);
    }

    // Deals with some events if the token is free. Returns whether there were any.
    [[gnu::noinline]] bool poll(unsigned atMost) noexcept {
        if (!tryTake()) {
            return false;
        }
        unsigned events = 0;
        while (events < atMost && poller()->poll()) {
            ++events;
        }
        release();
        return events > 0;
    }

    // Whether anybody has polled since the last forgetUse().
    bool wasUsed() const noexcept { return wasUsed_; }
    void forgetUse() noexcept { wasUsed_ = false; }

private:
    std::atomic<Poller*> poller_{nullptr};
    std::atomic<bool> isTaken_{false};
    Relaxed<bool> wasUsed_;
    std::shared_ptr<Poller> owned_;
};

} // namespace missive::detail
