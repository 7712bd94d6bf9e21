// IdleWorkers: starts workers, puts them to sleep, wakes and retires them, as WorkerStates and
// PollerLoan decide. One sleeps in the poller, the others on their own condition variables. It
// also keeps the watchdog's rounds going for as long as there is anything to watch.
//
// No job is missed. Its sender queues it and then looks for a vacancy, while a worker gives up its
// place and then looks at the queue. The queue's lock makes one of the two see the other.
//
// Threads: any. Its mutex is taken before the locks of the queue and of the watchdog's thread.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <string>
#include <utility>

#include <missive/detail/base/function.hpp>
#include <missive/detail/pool/poll_token.hpp>
#include <missive/detail/pool/poller_loan.hpp>
#include <missive/detail/pool/shared_queue.hpp>
#include <missive/detail/pool/watchdog_thread.hpp>
#include <missive/detail/pool/worker_states.hpp>

namespace missive::detail {

enum class PoolState : std::uint8_t { Running, Ended };

class IdleWorkers {
public:
    // A blocked handler is found within two of these.
    static constexpr Duration roundPeriod = std::chrono::microseconds(600);

    struct Setup {
        std::string threadName;
        std::size_t threads;
        std::size_t maxThreads;
        Function<void(Worker&)> work; // the body of a worker's thread
    };

    IdleWorkers(Setup setup, const SharedQueue& queue, PollToken& token, WatchdogThread& watchdog)
        : setup_(std::move(setup)), queue_(queue), token_(token), watchdog_(watchdog),
          states_(setup_.threads, setup_.maxThreads) {}

    Worker* newest() const noexcept { return states_.newest(); }
    bool hasTooManyActive() const noexcept { return states_.hasTooManyActive(); }
    bool isPollerLent() const noexcept { return loan_.isLent(); }

    PoolState state() noexcept {
        const Guard guard(mutex_);
        return hasEnded() ? PoolState::Ended : PoolState::Running;
    }

    // There is work for one more worker. A pool that has ended has none to send.
    [[gnu::noinline]] PoolState callForHelp() noexcept {
        if (queue_.hasSpinner() || !states_.hasVacancy()) {
            return PoolState::Running;
        }
        Guard guard(mutex_);
        const PoolState state = hasEnded() ? PoolState::Ended : PoolState::Running;
        wakeOne(std::move(guard));
        return state;
    }

    // A worker that runs short jobs gets to the shared queue sooner than a sleeper would. If it
    // stalls instead, the next round wakes one. Waking one at once costs a thread that spawns
    // endpoints a third of its speed.
    PoolState callUnlessOneIsNear() noexcept {
        const bool mayHelp = !queue_.hasSpinner() && states_.hasVacancy();
        return mayHelp && !states_.isAnyInShortJobs() ? callForHelp() : PoolState::Running;
    }

    // Returns whether a worker is on its way.
    bool wakeOne() noexcept { return wakeOne(Guard(mutex_)); }

    // On the watchdog's thread, at each tick.
    [[gnu::cold]] void startWantedWorkers() noexcept {
        Guard guard(mutex_);
        std::size_t wanted = std::exchange(workersWanted_, 0);
        guard.unlock();
        while (wanted-- > 0 && wakeOne()) {
        }
    }

    // Returns false if the thread is to end. The worker may then already be another thread's.
    [[gnu::noinline]] bool sleep(Worker& worker) {
        Guard guard(mutex_);
        states_.set(worker, WorkerState::Asleep);
        if (!isNeeded()) {
            worker.spinner.sleep([&] {
                !isStopping_ && !loan_.isLent() && token_.tryTake()
                    ? sleepInPoller(worker, guard)
                    : sleepUntilWoken(worker, guard);
            });
        }
        if (worker.state() == WorkerState::Asleep && !isNeeded()) {
            retire(worker);
            return false;
        }
        activate(worker);
        return true;
    }

    void setState(Worker& worker, WorkerState state) noexcept {
        const Guard guard(mutex_);
        state == WorkerState::Active ? activate(worker) : states_.set(worker, state);
    }

    // What the watchdog found. It counts only if the worker is still in that job.
    void setBlocked(Worker& worker, bool isBlocked) noexcept {
        using enum WorkerState;
        const Guard guard(mutex_);
        if (worker.state() == (isBlocked ? Active : Blocked) && worker.isAskedToYield()) {
            states_.set(worker, isBlocked ? Blocked : Active);
        }
    }

    // Returns whether the caller is to poll for its reply. If not, a worker will.
    bool beginRemoteWait() noexcept {
        Guard guard(mutex_);
        const bool borrows = loan_.beginWait(now());
        if (borrows && states_.isAnyPolling()) {
            token_.poller()->interrupt();
        } else if (!isNetworkAttended() && !queue_.hasSpinner()) {
            wakeOne(std::move(guard));
        }
        return borrows;
    }

    void endRemoteWait(bool hasBorrowed, bool isWorker) noexcept {
        Guard guard(mutex_);
        loan_.endWait(now(), hasBorrowed, isWorker);
        if (hasBorrowed) {
            startRounds();
            if (loan_.isAnyWaiting()) {
                wakeOne(std::move(guard));
            }
        }
    }

    // For the watchdog: whether nobody reads the network, or is likely to.
    bool isNetworkNeglected() noexcept {
        const Guard guard(mutex_);
        loan_.recallIfUnused(now());
        return !isNetworkAttended() && !loan_.isLent() && !isStopping_ &&
               (!token_.wasUsed() || !states_.isAnyActive());
    }

    void endRound() noexcept {
        const Guard guard(mutex_);
        hasRounds_ = false;
        needsRounds() ? startRounds() : rest();
    }

    // The workers finish what is queued and end, and then so does the watchdog.
    [[gnu::cold]] void stop() noexcept {
        const Guard guard(mutex_);
        isStopping_ = true;
        for (Worker* worker = newest(); worker != nullptr; worker = worker->older()) {
            worker->woken.notify_one();
        }
        if (token_.isAttached()) {
            token_.poller()->interrupt();
        }
        if (hasEnded()) {
            watchdog_.stop();
        }
    }

private:
    using Guard = std::unique_lock<std::mutex>;

    static constexpr Duration restingPeriod = std::chrono::milliseconds(10);
    static constexpr Duration spareLifetime = std::chrono::seconds(1);

    static TimePoint now() noexcept { return std::chrono::steady_clock::now(); }

    // The rest is called with the mutex held.

    bool hasEnded() const noexcept { return isStopping_ && !states_.isAnyAlive(); }
    bool isNeeded() const noexcept { return states_.hasVacancy() && queue_.hasWork(); }
    bool isNetworkAttended() const noexcept {
        return !token_.isAttached() || states_.isAnyPolling() || loan_.isBorrowerWaiting();
    }
    bool needsRounds() const noexcept {
        return states_.isAnyActive() || !queue_.seemsEmpty() || !isNetworkAttended();
    }

    [[gnu::noinline]] void startRounds() noexcept {
        if (!std::exchange(hasRounds_, true)) {
            watchdog_.roundAt(now() + roundPeriod);
        }
    }

    // Under light traffic, calling a round off is cheaper than letting it find nothing. It
    // saves a tenth of the CPU time at 1,000 messages a second.
    [[gnu::noinline]] void pauseRounds(const Worker& lastAwake) noexcept {
        if (lastAwake.spinner.lastSleep() > roundPeriod / 2 && !needsRounds()) {
            rest();
        }
    }

    // A blocked worker says itself when it has work to hand over, or has finished its job. So
    // rounds need only notice that it computes again. Full rounds would take 4% of a core.
    void rest() noexcept {
        hasRounds_ = false;
        watchdog_.roundAt(states_.isAnyBlocked() ? now() + restingPeriod : WatchdogThread::never);
    }

    void activate(Worker& worker) noexcept {
        states_.set(worker, WorkerState::Active);
        startRounds();
    }

    void retire(Worker& worker) noexcept {
        states_.set(worker, WorkerState::Retired);
        if (hasEnded()) {
            watchdog_.stop();
        }
    }

    void sleepInPoller(Worker& worker, Guard& guard) {
        states_.set(worker, WorkerState::Polling);
        pauseRounds(worker);
        guard.unlock();
        token_.poller()->wait();
        guard.lock();
        token_.release();
    }

    // If it returns with the worker still asleep, the pool is stopping or the worker is a spare.
    void sleepUntilWoken(Worker& worker, Guard& guard) {
        pauseRounds(worker);
        const auto isCalled = [&] { return worker.state() == WorkerState::Active || isStopping_; };
        while (!isCalled()) {
            if (!states_.hasSpares()) {
                worker.woken.wait(guard);
            } else if (!worker.woken.wait_for(guard, spareLifetime, isCalled) &&
                       states_.hasSpares()) {
                return;
            }
        }
    }

    bool wakeOne(Guard guard) noexcept {
        if (hasEnded()) {
            return false;
        }
        startRounds(); // if nobody can be had now, each round tries again
        auto [worker, needsNewThread] = states_.chooseWakeup();
        if (needsNewThread) {
            if (startOrRequestWorker()) {
                return true;
            }
            worker = states_.polling();
        }
        if (worker == nullptr) {
            return false;
        }
        const bool isPolling = worker->state() == WorkerState::Polling;
        states_.set(*worker, WorkerState::Active);
        guard.unlock();
        isPolling ? token_.poller()->interrupt() : worker->woken.notify_one();
        return true;
    }

    [[gnu::cold]] bool startOrRequestWorker() noexcept {
        if (!watchdog_.isThisThread()) {
            workersWanted_ = std::min(workersWanted_ + 1, setup_.threads);
            watchdog_.tickAt(WatchdogThread::atOnce);
            return true;
        }
        Worker& worker = states_.activateNew();
        worker.probe.detach();
        try {
            watchdog_.startThread(setup_.threadName, [this, &worker] {
                worker.probe.attach();
                setup_.work(worker);
            });
            return true;
        } catch (const std::exception&) { // out of threads, or of memory
            retire(worker);
            return false;
        }
    }

    const Setup setup_;
    const SharedQueue& queue_;
    PollToken& token_;
    WatchdogThread& watchdog_;

    alignas(64) std::mutex mutex_; // guards the rest
    bool isStopping_ = false;
    bool hasRounds_ = false;        // one is due, or under way
    std::size_t workersWanted_ = 0; // for the watchdog's thread to start
    PollerLoan loan_;
    alignas(64) WorkerStates states_;
};

} // namespace missive::detail
