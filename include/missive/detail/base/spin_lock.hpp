// A lock for a few instructions: one atomic operation to take and none to give back, where
// std::mutex needs two. Call no user code while holding it.
#pragma once

#include <atomic>

#include <missive/detail/base/spin_wait.hpp>

namespace missive::detail {

class SpinLock {
public:
    // Acquire pairs with the release in unlock(): the new holder sees what the last one wrote.
    [[gnu::always_inline]] void lock() noexcept {
        if (held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
            contend();
        }
    }
    [[gnu::always_inline]] void unlock() noexcept { held_.store(false, std::memory_order_release); }

private:
    // Backing off leaves the cache line with the holder, so that two busy threads take turns in
    // long runs.
    [[gnu::noinline]] void contend() noexcept {
        SpinWait wait;
        do {
            wait.pause();
        } while (held_.exchange(true, std::memory_order_acquire));
    }

    std::atomic<bool> held_{false};
};

// Like std::unique_lock, which large programs end up calling out of line.
class [[nodiscard]] Locked {
public:
    [[gnu::always_inline]] explicit Locked(SpinLock& lock, bool isNeeded = true) noexcept
        : lock_(lock) {
        if (isNeeded) {
            this->lock();
        }
    }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    [[gnu::always_inline]] ~Locked() {
        if (isHeld_) {
            lock_.unlock();
        }
    }

    [[gnu::always_inline]] void lock() noexcept {
        lock_.lock();
        isHeld_ = true;
    }
    [[gnu::always_inline]] void unlock() noexcept {
        lock_.unlock();
        isHeld_ = false;
    }

private:
    SpinLock& lock_;
    bool isHeld_ = false;
};

// A value that other threads may glance at. It orders nothing, so a reader treats it as a hint or
// a statistic, or else holds the lock under which it is written.
template <class T>
class Relaxed {
public:
    Relaxed(T value = {}) noexcept : value_(value) {}
    operator T() const noexcept { return value_.load(std::memory_order_relaxed); }
    Relaxed& operator=(T value) noexcept {
        value_.store(value, std::memory_order_relaxed);
        return *this;
    }
    // For one writer at a time.
    void operator+=(T amount) noexcept { *this = *this + amount; }

private:
    std::atomic<T> value_;
};

} // namespace missive::detail
