// RunQueue: jobs waiting for a worker. Each worker has one, and the pool one for outsiders.
//
// Threads: any, except that only a queue's own worker may call putNext().
#pragma once

#include <atomic>
#include <cstddef>

#include <missive/detail/base/spin_lock.hpp>
#include <missive/detail/dispatch/runner.hpp>

namespace missive::detail {

class RunQueue {
public:
    // The job that goes first. Returns the one that it displaces.
    Job* putNext(Job& job) noexcept {
        // Release pairs with takeNext(). Others only ever empty the slot, so if it is seen empty a
        // plain store will do.
        if (next_.load(std::memory_order_relaxed) == nullptr) [[likely]] {
            next_.store(&job, std::memory_order_release);
            return nullptr;
        }
        return next_.exchange(&job, std::memory_order_acq_rel);
    }
    Job* takeNext() noexcept {
        return hasNext() ? next_.exchange(nullptr, std::memory_order_acquire) : nullptr;
    }

    void push(Job& job, bool atFront = false) noexcept {
        const Locked guard(lock_);
        atFront ? jobs_.pushFront(job) : jobs_.push(job);
        size_ += 1;
        chores_ += job.isChore() ? 1 : 0;
    }
    Job* pop() noexcept {
        if (size_ == 0) {
            return nullptr;
        }
        const Locked guard(lock_);
        return counted(jobs_.pop());
    }
    Job* popChore() noexcept {
        const Locked guard(lock_);
        return chores_ > 0 ? counted(jobs_.popFirst([](const Job& job) { return job.isChore(); }))
                           : nullptr;
    }

    // Hints, unless the caller is the only one who could have added a job.
    bool hasNext() const noexcept { return next_.load(std::memory_order_relaxed) != nullptr; }
    std::size_t size() const noexcept { return size_; }
    bool seemsEmpty() const noexcept { return size_ == 0 && !hasNext(); }

    // Exact: a push either comes before this, or sees what the caller did before it.
    bool isEmpty() const noexcept {
        const Locked guard(lock_);
        return seemsEmpty();
    }

private:
    Job* counted(Job* taken) noexcept {
        if (taken != nullptr) {
            size_ = size_ - 1;
            chores_ -= taken->isChore() ? 1 : 0;
        }
        return taken;
    }

    std::atomic<Job*> next_{nullptr};
    mutable SpinLock lock_; // guards the rest
    Relaxed<std::size_t> size_;
    std::size_t chores_ = 0;
    JobQueue jobs_;
};

} // namespace missive::detail
