// RunQueue: jobs that wait for a worker, oldest first. JobList is the same without the lock, for
// jobs on their way from one queue to another.
//
// Threads: any. Ownership: none, since a job keeps itself alive until it has run.
#pragma once

#include <concepts>
#include <cstddef>
#include <utility>

#include <missive/detail/base/spin_lock.hpp>
#include <missive/detail/dispatch/runner.hpp>

namespace missive::detail {

class JobList {
public:
    std::size_t size() const noexcept { return size_; }
    bool hasOnlyIo() const noexcept { return ioJobs_ == size_; }

    void push(Job& job) noexcept {
        jobs_.push(job);
        ++size_;
        ioJobs_ += job.isIo() ? 1 : 0;
    }

    // `others` must not be used again.
    void append(const JobList& others) noexcept {
        jobs_.append(others.jobs_);
        size_ += others.size_;
        ioJobs_ += others.ioJobs_;
    }

    Job* pop() noexcept {
        Job* const job = jobs_.pop();
        if (job != nullptr) {
            --size_;
            ioJobs_ -= ioJobs_ > 0 && job->isIo() ? 1 : 0;
        }
        return job;
    }

    // Removes the jobs that match. Both lists keep their order.
    template <std::predicate<const Job&> Matches>
    [[gnu::noinline]] JobList extract(const Matches& matches) noexcept {
        JobList all = std::exchange(*this, {});
        JobList found;
        while (Job* const job = all.pop()) {
            (matches(*job) ? found : *this).push(*job);
        }
        return found;
    }

    JobList extractIo() noexcept {
        return ioJobs_ > 0 ? extract([](const Job& job) { return job.isIo(); }) : JobList();
    }

private:
    JobQueue jobs_;
    std::size_t size_ = 0;
    std::size_t ioJobs_ = 0; // spares extractIo() a walk through a long list that has none
};

class RunQueue {
public:
    // Calls `change` on the list under the lock, and returns its result.
    template <std::invocable<JobList&> Change>
    auto edit(const Change& change) noexcept {
        const Locked guard(lock_);
        const auto result = change(jobs_);
        size_ = jobs_.size();
        return result;
    }

    [[gnu::noinline]] void append(const JobList& others) noexcept {
        const Locked guard(lock_);
        jobs_.append(others);
        size_ = jobs_.size();
    }
    [[gnu::noinline]] void push(Job& job) noexcept {
        const Locked guard(lock_);
        jobs_.push(job);
        size_ = jobs_.size();
    }

    Job* pop() noexcept {
        return size_ == 0 ? nullptr : edit([](JobList& jobs) { return jobs.pop(); });
    }
    [[gnu::noinline]] JobList takeAll() noexcept {
        return size_ == 0 ? JobList() : edit([](JobList& jobs) { return std::exchange(jobs, {}); });
    }
    JobList takeIo() noexcept {
        return edit([](JobList& jobs) { return jobs.extractIo(); });
    }

    // The older half, rounded up. The limit keeps the owner from waiting long for the lock.
    JobList takeHalf() noexcept {
        constexpr std::size_t limit = 1024;
        return size_ == 0 ? JobList() : edit([](JobList& jobs) {
            JobList half;
            while (half.size() < jobs.size() && half.size() < limit) {
                half.push(*jobs.pop());
            }
            return half;
        });
    }

    // A hint: another thread's latest change may not show yet.
    std::size_t size() const noexcept { return size_; }

    // Exact: a push either comes before this, or sees what the caller did before it.
    bool isEmpty() const noexcept {
        const Locked guard(lock_);
        return size_ == 0;
    }

private:
    mutable SpinLock lock_; // guards jobs_, and the writing of size_
    Relaxed<std::size_t> size_;
    JobList jobs_;
};

} // namespace missive::detail
