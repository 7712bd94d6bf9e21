// SharedQueue: the jobs that belong to no worker. They come from other threads, or from a worker
// that cannot run them now.
//
// It has two lanes. The priority lane is for I/O jobs, for jobs that a waiting handler depends on,
// and for a stalled worker's jobs that are behind. The rest is the backlog, which WaitLimits may
// hold back. The lanes take turns.
//
// Threads: any.
#pragma once

#include <atomic>
#include <concepts>

#include <missive/detail/pool/run_queue.hpp>
#include <missive/detail/pool/wait_limits.hpp>

namespace missive::detail {

class alignas(64) SharedQueue {
public:
    explicit SharedQueue(const WaitLimits& limits) noexcept : limits_(limits) {}

    void push(Job& job) noexcept { (job.isIo() ? priority_ : backlog_).push(job); }
    void pushAwaited(Job& job) noexcept { priority_.push(job); }
    void appendWithPriority(const JobList& jobs) noexcept { priority_.append(jobs); }
    [[gnu::noinline]] void append(JobList jobs) noexcept {
        priority_.append(jobs.extractIo());
        backlog_.append(jobs);
    }

    Job* pop() noexcept {
        if (priority_.size() > 0 && !(isBacklogsTurn_ && hasOpenBacklog())) {
            isBacklogsTurn_ = true;
            if (Job* const job = priority_.pop()) {
                return job;
            }
        }
        if (!hasOpenBacklog()) {
            return nullptr;
        }
        isBacklogsTurn_ = false;
        return backlog_.pop();
    }

    // All that may run now.
    JobList takeAll() noexcept {
        JobList jobs = priority_.takeAll();
        if (hasOpenBacklog()) {
            jobs.append(backlog_.takeAll());
        }
        return jobs;
    }
    JobList takeIo() noexcept { return priority_.takeIo(); }

    // Moves the jobs that match from the backlog to the priority lane.
    template <std::predicate<const Job&> IsAwaited>
    void promote(const IsAwaited& isAwaited) noexcept {
        priority_.append(backlog_.edit([&](JobList& jobs) { return jobs.extract(isAwaited); }));
    }

    // One worker at a time may spin on the queue, and senders then wake nobody. A job that it
    // misses as it stops is seen by hasWork() if it goes to sleep, or else by the watchdog.
    bool tryBeginSpinning() noexcept { return !hasSpinner_.exchange(true); }
    void endSpinning() noexcept { hasSpinner_ = false; }
    bool hasSpinner() const noexcept { return hasSpinner_; }

    // Hints, like RunQueue::size(). Only seemsEmpty() counts jobs that are held back.
    bool seemsToHaveWork() const noexcept { return priority_.size() > 0 || hasOpenBacklog(); }
    bool seemsEmpty() const noexcept { return priority_.size() + backlog_.size() == 0; }

    // Exact, like RunQueue::isEmpty().
    [[gnu::noinline]] bool hasWork() const noexcept {
        return !priority_.isEmpty() || (!backlog_.isEmpty() && !limits_.holdsBacklog());
    }

private:
    bool hasOpenBacklog() const noexcept { return backlog_.size() > 0 && !limits_.holdsBacklog(); }

    RunQueue backlog_;
    std::atomic<bool> hasSpinner_{false}; // on the cache line that a sender has just written
    Relaxed<bool> isBacklogsTurn_;
    const WaitLimits& limits_;
    RunQueue priority_;
};

} // namespace missive::detail
