// ThreadPool: the default driver. Its workers run the endpoints and, when idle, the I/O.
//
// A woken endpoint runs next on the worker that woke it, since a hop to another thread costs more
// than most handlers. Other workers are woken only for surplus work. That would leave work stuck
// behind a long handler, so a watchdog hands it on (pool_watchdog.hpp). Threads start on demand.
//
// This file is the workers' loop. The pool_*.hpp files hold the rest.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <missive/api/config.hpp>
#include <missive/detail/base/alarm_clock.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/call_queue.hpp>
#include <missive/detail/base/cores.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/pool/driver.hpp>
#include <missive/detail/pool/poller.hpp>
#include <missive/detail/pool/worker.hpp>

namespace missive::detail {

class ThreadPool final : public Driver {
public:
    explicit ThreadPool(const RpcEnvConfig& config)
        : name_(config.name), threads_(config.threads),
          maxThreads_(std::max(config.maxThreads, config.threads)) {}
    ~ThreadPool() override {
        stop();
        join();
    }

    void schedule(Job& job, When when) noexcept override {
        Worker* const worker = currentWorker;
        if (worker == nullptr || &worker->pool != this) {
            scheduleFromOutside(job);
            return;
        }
        Job* const waiting = when == When::Next ? worker->queue.putNext(job) : &job;
        if (waiting != nullptr) [[unlikely]] {
            enqueue(*worker, *waiting, when);
        }
    }

    bool isRunningHere() const noexcept override {
        return currentWorker != nullptr && &currentWorker->pool == this;
    }

    bool hasThreads() const noexcept override { return true; }
    bool raisesYieldFlag() const noexcept override { return true; }

    void doOwnChores() noexcept override {
        if (isRunningHere()) {
            doChoresOf(*currentWorker);
        }
    }

    // From now on idle workers wait in `poller`.
    void attach(std::shared_ptr<Poller> poller) {
        std::unique_lock guard(mutex_);
        ownedPoller_ = std::move(poller);
        poller_ = ownedPoller_.get();
        wakeOne(guard);
    }

    void stop() noexcept override {
        const std::lock_guard guard(mutex_);
        stopping_ = true;
        for (const auto& worker : workers_) {
            worker->woken.notify_one();
        }
        if (Poller* const poller = poller_) {
            poller->interrupt();
        }
        setClock();
    }

    // pool_watchdog.hpp
    inline void start(std::function<void()> tick) override;
    inline void tickAt(TimePoint time) noexcept override;
    inline void startThread(const std::string& name, const std::function<void()>& body) override;
    inline void join() override;

    // pool_blocking.hpp
    inline void block(Promise& promise) override;
    inline void runBetweenWaits(Job& job) noexcept override;

private:
    using State = Worker::State;

    static constexpr unsigned jobsPerFairness = 64;
    static constexpr int mostCatchUpPatrols = 8;
    static constexpr unsigned jobsPerPoll = 512;
    static constexpr unsigned eventsPerPoll = 64;
    static constexpr Duration lull = std::chrono::microseconds(6);
    static constexpr Duration heavyJob = std::chrono::microseconds(80); // worth waking a core for
    static constexpr Duration spareLifetime = std::chrono::seconds(1);
    // A blocked handler is found within two of these.
    static constexpr Duration patrolPeriod = std::chrono::microseconds(600);

    [[gnu::noinline]] void enqueue(Worker& worker, Job& job, When when) noexcept {
        RunQueue& queue = worker.queue;
        if (when == When::AfterALull && queue.seemsEmpty()) {
            worker.gathering = &job;
            return;
        }
        const bool isSurplus = when != When::InTurn && (queue.hasNext() || queue.size() > 1);
        if (when == When::Urgent) {
            worker.urgentAt = worker.jobsStarted;
        }
        queue.push(job, when == When::Urgent && worker.catchUpPatrols > 0);
        if (isSurplus && worker.state == State::Active) {
            findHelp();
        }
    }

    [[gnu::noinline]] void scheduleFromOutside(Job& job) noexcept {
        shared_.push(job);
        findHelp();
    }

    // The queue's lock orders this against sleep(): the sleeper sees the job, or we the sleeper.
    [[gnu::noinline]] void findHelp() noexcept {
        if (spinning_ || active_ >= threads_) {
            return;
        }
        std::unique_lock guard(mutex_);
        if (!stopping_ || living_ > 0) {
            wakeOne(guard);
            return;
        }
        guard.unlock();
        while (Job* const job = shared_.pop()) {
            job->run(YieldFlag());
        }
    }

    void work(Worker& worker) {
        // If a handler forks and returns, the child's copy of this thread ends.
        for (unsigned round = 1; !origin.isInherited(); ++round) {
            Job* job = nullptr;
            if (worker.overdue || round % jobsPerFairness == 0) [[unlikely]] {
                job = beFair(worker, round);
            }
            job = job != nullptr ? job : worker.queue.takeNext();
            job = job != nullptr ? job : worker.queue.pop();
            job = job != nullptr ? job : search(worker);
            if (job != nullptr) {
                worker.jobsStarted += 1;
                job->run(worker.overdue);
            } else if (!sleep(worker)) {
                return;
            }
        }
    }

    // Gives outsiders, the network and the longest waiter their turn amid local work.
    [[gnu::noinline]] Job* beFair(Worker& worker, unsigned round) {
        const bool wasOverdue = worker.overdue;
        worker.isSearching = false;
        worker.overdue = false;
        if (Job* const job = std::exchange(worker.gathering, nullptr)) {
            worker.queue.push(*job);
        }
        if (worker.state == State::Stuck || active_ > threads_) {
            const std::lock_guard guard(mutex_);
            setState(worker, State::Active);
            if (active_ > threads_) {
                spill(worker);
                return nullptr;
            }
        }
        if (wasOverdue || round % jobsPerPoll == 0) {
            pollSome(eventsPerPoll);
        }
        // Long jobs earn a backlog the right to go first for a while; brief ones never wait for it.
        const bool isCatchingUp = worker.urgentAt == worker.jobsStarted;
        if (wasOverdue) {
            worker.catchUpPatrols =
                isCatchingUp ? std::max(worker.catchUpPatrols - 1, 0) : mostCatchUpPatrols;
        }
        if (isCatchingUp && worker.catchUpPatrols > 0) {
            return nullptr;
        }
        worker.favoursShared = !worker.favoursShared;
        Job* const job = (worker.favoursShared ? shared_ : worker.queue).pop();
        return job != nullptr ? job : (worker.favoursShared ? worker.queue : shared_).pop();
    }

    struct Sighting {
        const Worker* worker = nullptr;
        std::uint32_t jobsStarted = 0;
    };

    static void doChoresOf(Worker& worker) noexcept {
        while (Job* const chore = worker.queue.popChore()) {
            chore->run(YieldFlag());
        }
    }

    void spill(Worker& worker) noexcept {
        const auto handOn = [this](Job* job) {
            if (job != nullptr) {
                shared_.push(*job, job->isBehind());
            }
            return job != nullptr;
        };
        handOn(worker.queue.takeNext());
        while (handOn(worker.queue.pop())) {
        }
    }

    // pool_search.hpp
    bool pollsWhileSearching() const noexcept { return poller_ != nullptr && maySpin_; }
    Job* search(Worker& worker);
    void beginWork(Worker& worker, bool isMoreWaiting) noexcept;
    void weighWork(Worker& worker) noexcept;
    Job* steal(Worker& thief, Sighting& lastSeen);
    bool takePoller() noexcept;
    void returnPoller() noexcept;
    bool pollSome(unsigned atMost) noexcept;

    // pool_sleep.hpp
    bool sleep(Worker& worker);
    void sleepInPoller(Worker& worker, Poller& poller, std::unique_lock<std::mutex>& guard);
    void sleepUntilWoken(Worker& worker, std::unique_lock<std::mutex>& guard);
    void setState(Worker& worker, State state) noexcept;
    bool wakeOne(std::unique_lock<std::mutex>& guard) noexcept;
    bool startWorker() noexcept;

    // pool_watchdog.hpp
    void watch();
    void startWantedWorkers(std::unique_lock<std::mutex>& guard) noexcept;
    void patrol();
    bool checkOn(Worker& worker);
    void doChores();
    bool needsWatching() const noexcept;
    bool isWatchdog() const noexcept { return std::this_thread::get_id() == watchdog_; }
    void rouseWatchdog() noexcept;
    void restWatchdog(const Worker& lastAwake) noexcept;
    void setClock() noexcept;

    // pool_blocking.hpp
    void standDown(Worker& worker);
    bool beginRemoteWait();
    void endRemoteWait(bool borrowed, bool isWorker);
    void pollUntilSettled(Promise& promise, Spinner& spinner);
    void sleepUntilSettled(Promise& promise, Spinner& spinner) const;

    const std::string name_;
    const std::size_t threads_;
    const std::size_t maxThreads_;
    const bool maySpin_ = usableCores() > 1;
    std::atomic<Worker*> newest_{nullptr}; // a list that only grows
    std::atomic<Poller*> poller_{nullptr};
    Relaxed<std::size_t> active_; // written under mutex_, like lent_
    Relaxed<bool> lent_;          // the poller is left to a thread that keeps calling askSync()

    alignas(64) RunQueue shared_;
    std::atomic<bool> spinning_{false}; // one worker at a time

    alignas(64) std::atomic<bool> pollerTaken_{false};
    Relaxed<bool> hasPolled_; // since the last patrol
    Relaxed<bool> isWorkHeavy_;

    alignas(64) std::mutex mutex_; // guards the rest
    bool stopping_ = false;
    std::size_t living_ = 0;
    std::size_t workersWanted_ = 0; // for the watchdog to start
    RetryingVector<std::unique_ptr<Worker>> workers_;
    RetryingVector<Worker*> sleepers_;
    Worker* pollingWorker_ = nullptr;
    std::shared_ptr<Poller> ownedPoller_;

    std::size_t remoteWaiters_ = 0;
    bool borrowed_ = false;
    unsigned waitsInARow_ = 0;
    TimePoint lastWaitEnded_;

    std::function<void()> tick_;
    TimePoint nextTick_ = TimePoint::max();
    TimePoint nextPatrol_ = TimePoint::max();
    TimePoint clockSetFor_ = TimePoint::max();
    AlarmClock clock_;
    std::thread::id watchdog_;
    CallQueue threadStarts_;
};

} // namespace missive::detail
