// Worker: the jobs of one of the pool's threads. It decides which runs next, and which another
// worker may steal. It starts no thread and reads no clock.
//
// The job woken last waits in the next-job slot, ahead of the queue. Without the slot, two
// endpoints play ping-pong at 0.79 of the speed.
//
// Long jobs (see JobTimer) may be stolen at any time. Short ones may be stolen only when the
// watchdog offers them. If they are independent they keep the thief busy from then on: two
// ping-pong pairs run 1.85 times as fast. If they all talk to one broker they soon gather on one
// worker again, where they run 3.4 times as fast as when they are stolen freely.
//
// Threads: each group of functions says. Ownership: WorkerStates keeps a worker until the pool is
// destroyed, and gives a retired one to a new thread.
#pragma once

#include <atomic>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <cstdint>

#include <missive/detail/base/thread_probe.hpp>
#include <missive/detail/dispatch/runner.hpp>
#include <missive/detail/pool/catch_up.hpp>
#include <missive/detail/pool/job_timer.hpp>
#include <missive/detail/pool/run_queue.hpp>
#include <missive/detail/pool/spinner.hpp>

namespace missive::detail {

enum class WorkerState : std::uint8_t {
    Active,  // running jobs, or looking for them
    Blocked, // asleep in the user's code, as the watchdog has found
    Waiting, // for a promise, in get() or askSync(), as it has said itself
    Asleep,
    Polling, // asleep in the poller
    Retired,
};

class alignas(64) Worker {
public:
    static constexpr std::uint32_t jobsPerSlice = 256;
    static constexpr std::uint32_t longestOfferInterval = 8; // in rounds

    // For the worker's own thread.

    // The common case of add(), in a few instructions. Returns whether it applies.
    bool tryAddQuickly(Job& job, When when) noexcept {
        if (when != When::Next || hasLongJobs_ || hasNext() || shouldYield_) {
            return false;
        }
        next_.store(&job, std::memory_order_release); // see putNext()
        return true;
    }

    // Returns whether another worker should be woken to share the work.
    bool add(Job& job, When when) noexcept {
        if (when == When::Later && &job == running_ && job.isBehind() && catchUp_.onBehind()) {
            when = When::Next;
        }
        if (Job* const queued = when == When::Next ? putNext(job) : &job) {
            queue_.push(*queued);
        }
        // A job that schedules itself is at the end of its turn, so nothing waits for that turn.
        return hasLongJobs_ && when != When::LaterHere && timer_.isRunning() &&
               timer_.isWorthWaking(length() - (&job == running_ ? 1 : 0));
    }

    Job* take() noexcept {
        Job* const job = takeNext();
        return job != nullptr ? job : queue_.pop();
    }
    JobList takeIo() noexcept { return queue_.takeIo(); }

    void run(Job& job) noexcept {
        running_ = &job;
        jobCount_ += 1;
        job.run(shouldYield_);
    }

    // Endpoints that keep waking each other would hold the next-job slot for ever. So they share a
    // time slice, which ends after so many jobs or at the watchdog's next round.
    bool isSliceOver() const noexcept { return shouldYield_ || jobCount_ % jobsPerSlice == 0; }
    bool isAskedToYield() const noexcept { return shouldYield_; }

    // `arrivals` and then the job in the slot go to the back of the queue. But after a stall, the
    // arrivals include this worker's own oldest jobs, which would never run if they went behind
    // the newer ones each time.
    void startSlice(JobList arrivals) noexcept {
        const std::uint32_t stalledRounds = shouldYield_ ? std::uint32_t{stalledRounds_} : 0;
        shouldYield_ = false;
        if (hasLostJobs_) {
            hasLostJobs_ = false;
            arrivals.append(queue_.takeAll());
        }
        const bool keepsSlot = catchUp_.onSliceEnd(stalledRounds);
        if (arrivals.size() + queue_.size() > 0) {
            if (Job* const job = keepsSlot ? nullptr : takeNext()) {
                arrivals.push(*job);
            }
            queue_.append(arrivals);
        }
    }

    const JobTimer& timer() const noexcept { return timer_; }
    void startTimer(const std::invocable auto& now) noexcept { timer_.start(now, jobCount_); }
    void stopTimer(const std::invocable auto& now) noexcept {
        timer_.stop(now, jobCount_);
        if (hasLongJobs_ != timer_.isWorthStealing()) {
            hasLongJobs_ = timer_.isWorthStealing();
        }
    }

    // Takes half of the victim's queue, and returns the first of those jobs. Failing that it takes
    // the victim's next job, but only if the victim is still in the same job after `pause`. That
    // ends early once there is a queue, which speeds rounds of two 5 us jobs up by 8%.
    template <std::invocable<const RunQueue&> Pause>
    Job* stealFrom(Worker& victim, const Pause& pause) noexcept {
        if (victim.isOffering_) {
            victim.isOffering_ = false;
        } else if (!victim.hasLongJobs_) {
            return nullptr;
        }
        if (victim.hasLongJobs_ && victim.hasNext() && victim.queue_.size() == 0) {
            const std::uint32_t before = victim.jobCount_;
            pause(victim.queue_);
            if (victim.queue_.size() == 0) {
                return victim.jobCount_ == before ? victim.takeNext() : nullptr;
            }
        }
        JobList half = victim.queue_.takeHalf();
        Job* const first = half.pop();
        if (half.size() > 0) {
            queue_.append(half);
        }
        return first;
    }

    // For the watchdog.

    // Returns for how many rounds the worker has not answered this request.
    std::uint32_t askToYield() noexcept {
        stalledRounds_ = shouldYield_ ? stalledRounds_ + 1 : 0;
        if (stalledRounds_ == 0) {
            shouldYield_ = true;
        }
        return stalledRounds_;
    }

    // Takes the jobs of a worker that is stalled, in the order in which they have been waiting.
    [[gnu::noinline]] JobList relieve() noexcept {
        hasLostJobs_ = true;
        JobList jobs = queue_.takeAll();
        if (Job* const job = takeNext()) {
            jobs.push(*job);
        }
        return jobs;
    }

    // Allows one steal, however short the jobs are. Returns whether to call a worker for it.
    // I/O jobs do not count: waking a worker for them slows pipelined remote asks by a third.
    //
    // An offer that nobody takes shows that all workers are busy. If offers of short jobs are taken
    // round after round, the thieves keep running dry, so the offers become rarer. Without that,
    // 120 endpoints that ping each other take 1.3 times as long as on one worker, instead of 1.1.
    bool offerWork() noexcept {
        const bool hasSurplus = (hasLongJobs_ && hasNext()) ||
                                !queue_.edit([](const JobList& jobs) { return jobs.hasOnlyIo(); });
        offersTaken_ = hasSurplus && !hasLongJobs_ && !isOffering_ ? offersTaken_ + 1 : 0;
        const bool isDue = offersTaken_ < 3 || offersTaken_ % longestOfferInterval == 0;
        if (hasSurplus && isDue) {
            isOffering_ = true;
        }
        return hasSurplus && isDue;
    }

    // For any thread.

    Job* takeNext() noexcept {
        return hasNext() ? next_.exchange(nullptr, std::memory_order_acquire) : nullptr;
    }
    [[gnu::noinline]] JobList takeAll() noexcept {
        JobList jobs;
        if (Job* const job = takeNext()) {
            jobs.push(*job);
        }
        jobs.append(queue_.takeAll());
        return jobs;
    }
    std::ptrdiff_t length() const noexcept {
        return static_cast<std::ptrdiff_t>(queue_.size()) + (hasNext() ? 1 : 0);
    }
    bool hasQueue() const noexcept { return queue_.size() > 0; }
    bool hasLongJobs() const noexcept { return hasLongJobs_; }
    bool isInShortJobs() const noexcept {
        return state_ == WorkerState::Active && !hasLongJobs_ && stalledRounds_ == 0;
    }
    WorkerState state() const noexcept { return state_; }
    Worker* older() const noexcept { return older_; }

    ThreadProbe probe;
    Spinner spinner;
    std::condition_variable woken; // with the mutex of IdleWorkers

private:
    friend class WorkerStates; // writes state_ and older_, and lowers shouldYield_ after a sleep

    bool hasNext() const noexcept { return next_.load(std::memory_order_relaxed) != nullptr; }

    // Returns the job that it displaces. Release pairs with takeNext(). Others only ever empty the
    // slot, so if it is seen empty a plain store will do.
    Job* putNext(Job& job) noexcept {
        if (!hasNext()) [[likely]] {
            next_.store(&job, std::memory_order_release);
            return nullptr;
        }
        return next_.exchange(&job, std::memory_order_acq_rel);
    }

    // Written for every job.
    alignas(64) std::atomic<Job*> next_{nullptr};
    Relaxed<std::uint32_t> jobCount_;
    YieldFlag shouldYield_;
    alignas(64) RunQueue queue_;               // apart, since thieves keep looking at it
    alignas(64) const Job* running_ = nullptr; // only compared: it may be gone
    JobTimer timer_;
    CatchUp catchUp_;

    // Rarely written, so that a thief's look at a worker with short jobs costs that worker nothing.
    alignas(64) Relaxed<bool> hasLongJobs_{true};
    Relaxed<bool> isOffering_;
    Relaxed<bool> hasLostJobs_;
    Relaxed<WorkerState> state_{WorkerState::Retired};
    Worker* older_ = nullptr;
    Relaxed<std::uint32_t> stalledRounds_;
    std::uint32_t offersTaken_ = 0;
};

} // namespace missive::detail
