// JobTimer: how long a worker's recent jobs have taken, and so whether work should leave it.
//
// This is the pool's rule for placing work. A job stays on the worker that woke it, where its
// message is in the cache, unless it would wait there for longer than moving it takes. Reading the
// clock costs as much as a short handler, so the worker times whole runs of jobs, and only a
// sample of those while jobs are short.
//
// Threads: the worker's own. The caller supplies the clock.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <missive/api/time.hpp>

namespace missive::detail {

class JobTimer {
public:
    // What it costs to move a job to a worker that is awake, and to one that must be woken. For
    // jobs in between, the watchdog wakes a worker, which then stays awake by spinning.
    static constexpr Duration stealCost = std::chrono::nanoseconds(1500);
    static constexpr Duration wakeCost = std::chrono::microseconds(80);

    bool isRunning() const noexcept { return isRunning_; }

    // `jobCount` is the number of jobs that the worker has started so far. It may wrap.
    template <std::invocable Clock>
    void start(const Clock& now, std::uint32_t jobCount) noexcept {
        isRunning_ = true;
        isTimed_ = isWorthStealing() || ++shortRuns_ % sampleInterval == 0;
        if (isTimed_) {
            startTime_ = now();
            startCount_ = jobCount;
        }
    }

    template <std::invocable Clock>
    void stop(const Clock& now, std::uint32_t jobCount) noexcept {
        isRunning_ = false;
        if (std::exchange(isTimed_, false)) {
            const std::int64_t jobs = jobCount - startCount_;
            mean_ = (mean_ * pastWeight + (now() - startTime_)) / (pastWeight + jobs);
        }
    }

    bool isWorthStealing() const noexcept { return mean_ >= stealCost; }

    // Whether to wake a worker for the last of `waiting` jobs. Left to the watchdog, two jobs of
    // 400 us followed by a barrier gain 1.26 times from a second worker, instead of 1.97.
    bool isWorthWaking(std::ptrdiff_t waiting) const noexcept {
        return isWorthStealing() && mean_ * waiting >= wakeCost;
    }

private:
    static constexpr std::int64_t pastWeight = 8; // the mean so far counts as this many jobs
    static constexpr std::uint32_t sampleInterval =
        7; // odd, so that runs that alternate both count

    Duration mean_ = wakeCost; // until jobs prove short, they are shared
    TimePoint startTime_;
    std::uint32_t startCount_ = 0;
    std::uint32_t shortRuns_ = 0;
    bool isRunning_ = false;
    bool isTimed_ = false;
};

} // namespace missive::detail
