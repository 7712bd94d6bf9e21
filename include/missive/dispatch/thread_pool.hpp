// ThreadPool: the default driver. Its workers run the endpoints and, when idle, the I/O.
//
// A woken endpoint runs next on the worker that woke it, since a hop to another thread costs more
// than most handlers. Other workers are woken only for surplus work. That would leave work stuck
// behind a long handler, so a watchdog hands it on (pool_watchdog.hpp). Threads start on demand.
//
// This file is the workers' loop; pool_blocking.hpp is for threads that wait for a reply.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <missive/core/alarm_clock.hpp>
#include <missive/core/config.hpp>
#include <missive/core/system.hpp>
#include <missive/dispatch/poller.hpp>
#include <missive/dispatch/run_queue.hpp>
#include <missive/dispatch/runner.hpp>
#include <missive/dispatch/spinner.hpp>

namespace missive::detail {

class ThreadPool;

struct alignas(64) Worker {
    enum class State : std::uint8_t {
        Active,  // running or looking for jobs; at most `threads` are, bar a moment's overlap
        Stuck,   // the watchdog found it asleep in a handler
        Waiting, // in get() or askSync()
        Asleep,
        Polling, // asleep in the poller
        Retired,
    };

    explicit Worker(ThreadPool& owner) : pool(owner) {}

    RunQueue queue;
    YieldFlag overdue; // raised by each patrol, lowered between jobs
    Relaxed<std::uint32_t> jobsStarted;
    Relaxed<bool> isSearching;
    Relaxed<State> state{State::Retired}; // written under the pool's mutex

    alignas(64) ThreadPool& pool;
    Worker* older = nullptr;
    Relaxed<int> threadId;
    std::uint32_t patrolsStuck = 0; // the watchdog's
    Spinner spinner;
    Job* gathering = nullptr;
    std::uint32_t urgentAt = 0; // the last job that was far behind
    int catchUpPatrols = 0;
    TimePoint busySince;
    std::uint32_t jobsBefore = 0;
    std::condition_variable woken;
    std::thread thread;
};

[[gnu::visibility("default")]] inline constinit thread_local Worker* currentWorker = nullptr;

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
    void start(std::function<void()> tick) override;
    void tickAt(TimePoint time) noexcept override;
    void join() override;

    // pool_blocking.hpp
    void block(Promise& promise) override;

private:
    using State = Worker::State;

    static constexpr unsigned jobsPerFairness = 64;
    static constexpr int mostCatchUpPatrols = 8;
    static constexpr unsigned jobsPerPoll = 512;
    static constexpr unsigned eventsPerPoll = 64;
    static constexpr Duration lull = std::chrono::microseconds(4);
    static constexpr Duration heavyJob = std::chrono::microseconds(30);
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
        for (unsigned round = 1;; ++round) {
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
        if (Job* const job = shared_.pop()) {
            worker.queue.push(*job);
        }
        return worker.queue.pop();
    }

    // The worker's own queue is empty.
    [[gnu::noinline]] Job* search(Worker& worker) {
        if (Job* const job = std::exchange(worker.gathering, nullptr)) {
            if (maySpin_ && shared_.seemsEmpty()) {
                Spinner::pause(lull);
            }
            return job;
        }
        if (active_ > threads_) {
            return nullptr;
        }
        worker.isSearching = true;
        const bool isNetworked = poller_ != nullptr && maySpin_;
        if (isNetworked) {
            weighWork(worker);
        }
        Job* job = nullptr;
        Sighting lastSeen;
        unsigned looks = 0;
        const auto found = [&] {
            job = shared_.pop();
            while (job == nullptr && isNetworked && mayPoll(worker) && pollSome(1)) {
                lastReader_ = &worker;
                job = worker.queue.takeNext();
                job = job != nullptr ? job : worker.queue.pop();
            }
            // Each look costs the victim a cache miss.
            if (job == nullptr && looks++ % 32 == 0) {
                job = steal(worker, lastSeen);
            }
            return job != nullptr;
        };
        if (maySpin_ && worker.spinner.pays() && !spinning_.exchange(true)) {
            worker.spinner.spin(found);
            spinning_ = false;
        } else {
            found();
        }
        if (job != nullptr) {
            beginWork(worker, !shared_.seemsEmpty());
        }
        return job;
    }

    void beginWork(Worker& worker, bool isMoreWaiting) noexcept {
        worker.isSearching = false;
        if (poller_ != nullptr && maySpin_) {
            worker.busySince = now();
            worker.jobsBefore = worker.jobsStarted;
            if (lastReader_ == &worker) {
                lastReadAt_ = worker.busySince;
                isMoreWaiting |= isWorkHeavy_ && !pollerTaken_;
            }
        }
        if (isMoreWaiting) {
            findHelp();
        }
    }

    void weighWork(Worker& worker) noexcept {
        const std::uint32_t jobs =
            worker.jobsStarted - std::exchange(worker.jobsBefore, worker.jobsStarted);
        if (jobs > 0) {
            isWorkHeavy_ = now() - worker.busySince > jobs * heavyJob;
        }
    }

    // While handlers are light, one worker that reads and handles beats two that pass messages from
    // core to core. So the network is left to a worker that has just read it and will soon be back.
    bool mayPoll(const Worker& worker) const noexcept {
        const Worker* const reader = lastReader_;
        return !lent_ && (reader == &worker || reader == nullptr || isWorkHeavy_ ||
                          reader->state != State::Active ||
                          now() - TimePoint(lastReadAt_) > patrolPeriod / 2);
    }

    struct Sighting {
        const Worker* worker = nullptr;
        std::uint32_t jobsStarted = 0;
    };

    // Takes half of another's queue, or its next job if it is still in the job last seen.
    Job* steal(Worker& thief, Sighting& lastSeen) {
        const Sighting previous = std::exchange(lastSeen, {});
        for (Worker* victim = newest_; victim != nullptr; victim = victim->older) {
            if (victim == &thief || victim->queue.seemsEmpty() || victim->isSearching) {
                continue;
            }
            if (Job* const first = victim->queue.pop()) {
                for (std::size_t left = victim->queue.size() / 2; left > 0; --left) {
                    if (Job* const job = victim->queue.pop()) {
                        thief.queue.push(*job);
                    }
                }
                if (thief.queue.size() > 0) {
                    findHelp();
                }
                return first;
            }
            lastSeen = {victim, victim->jobsStarted};
            if (previous.worker == victim && previous.jobsStarted == lastSeen.jobsStarted) {
                return victim->queue.takeNext();
            }
        }
        return nullptr;
    }

    // These have waited behind a long job already, so they go to the front, in their order.
    void spill(Worker& worker) noexcept {
        JobQueue reversed;
        if (Job* const job = worker.queue.takeNext()) {
            reversed.push(*job);
        }
        while (Job* const job = worker.queue.pop()) {
            reversed.pushFront(*job);
        }
        while (Job* const job = reversed.pop()) {
            shared_.push(*job, true);
        }
    }

    // Acquire and release make each poller see what the last one did.
    bool takePoller() noexcept {
        return !pollerTaken_.load(std::memory_order_relaxed) &&
               !pollerTaken_.exchange(true, std::memory_order_acquire);
    }
    void returnPoller() noexcept {
        hasPolled_ = true;
        pollerTaken_.store(false, std::memory_order_release);
    }

    bool pollSome(unsigned atMost) noexcept {
        Poller* const poller = poller_;
        if (poller == nullptr || !takePoller()) {
            return false;
        }
        unsigned events = 0;
        while (events < atMost && poller->poll()) {
            ++events;
        }
        returnPoller();
        return events > 0;
    }

    // Returns false if the thread is to end.
    [[gnu::noinline]] bool sleep(Worker& worker) {
        std::unique_lock guard(mutex_);
        setState(worker, State::Asleep);
        if (active_ < threads_ && !shared_.isEmpty()) {
            setState(worker, State::Active);
            return true;
        }
        worker.spinner.sleep([&] {
            Poller* const poller = poller_;
            if (poller != nullptr && !stopping_ && mayPoll(worker) && takePoller()) {
                sleepInPoller(worker, *poller, guard);
            } else {
                sleepUntilWoken(worker, guard);
            }
        });
        const bool goesOn = worker.state == State::Active;
        guard.unlock();
        if (!worker.queue.seemsEmpty()) {
            beginWork(worker, worker.queue.size() > 0 && worker.queue.hasNext());
        }
        return goesOn;
    }

    void sleepInPoller(Worker& worker, Poller& poller, std::unique_lock<std::mutex>& guard) {
        setState(worker, State::Polling);
        pollingWorker_ = &worker;
        restWatchdog(worker);
        guard.unlock();
        poller.wait();
        guard.lock();
        returnPoller();
        lastReader_ = &worker;
        pollingWorker_ = nullptr;
        setState(worker, State::Active);
    }

    void sleepUntilWoken(Worker& worker, std::unique_lock<std::mutex>& guard) {
        sleepers_.push_back(&worker);
        restWatchdog(worker);
        const auto isCalled = [&] { return worker.state == State::Active || stopping_; };
        while (!isCalled()) {
            if (living_ <= threads_) {
                worker.woken.wait(guard);
            } else if (!worker.woken.wait_for(guard, spareLifetime, isCalled) &&
                       living_ > threads_) {
                break;
            }
        }
        if (worker.state == State::Active) {
            return;
        }
        std::erase(sleepers_, &worker);
        if (active_ < threads_ && !shared_.isEmpty()) {
            setState(worker, State::Active);
            return;
        }
        setState(worker, State::Retired);
        --living_;
        setClock();
    }

    // Call with mutex_ held.
    void setState(Worker& worker, State state) noexcept {
        const bool wasActive = worker.state == State::Active;
        worker.state = state;
        if (state == State::Active && !wasActive) {
            active_ += 1;
            worker.overdue = false;
            rouseWatchdog();
        } else if (state != State::Active && wasActive) {
            active_ = active_ - 1;
        }
    }

    // Puts one more worker to work, if there may be one. May unlock.
    bool wakeOne(std::unique_lock<std::mutex>& guard) noexcept {
        if (active_ >= threads_) {
            return false;
        }
        if (!sleepers_.empty()) {
            Worker& worker = *sleepers_.back();
            sleepers_.pop_back();
            setState(worker, State::Active);
            guard.unlock();
            worker.woken.notify_one();
            return true;
        }
        const bool hasPoller = pollingWorker_ != nullptr && pollingWorker_->state == State::Polling;
        if (active_ + (hasPoller ? 1 : 0) < threads_ && living_ < maxThreads_ && startWorker()) {
            return true;
        }
        if (hasPoller) {
            setState(*pollingWorker_, State::Active);
            guard.unlock();
            poller_.load()->interrupt();
        }
        return hasPoller;
    }

    bool startWorker() noexcept {
        Worker* worker = newest_;
        while (worker != nullptr && worker->state != State::Retired) {
            worker = worker->older;
        }
        if (worker == nullptr) {
            worker = workers_.emplace_back(std::make_unique<Worker>(*this)).get();
            worker->older = newest_;
            newest_ = worker;
        } else if (worker->thread.joinable()) {
            worker->thread.join();
        }
        worker->threadId = 0;
        setState(*worker, State::Active);
        try {
            worker->thread = std::thread([this, worker] {
                nameThisThread(name_.substr(0, 8) + "-worker");
                worker->threadId = thisThreadId();
                currentWorker = worker;
                work(*worker);
                currentWorker = nullptr;
            });
        } catch (const std::system_error&) {
            // Out of threads. The watchdog tries again for as long as work is waiting.
            setState(*worker, State::Retired);
            return false;
        }
        ++living_;
        return true;
    }

    // pool_watchdog.hpp
    void watch();
    void patrol();
    bool checkOn(Worker& worker);
    void doChores();
    bool needsWatching() const noexcept;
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
    Relaxed<const Worker*> lastReader_;
    Relaxed<TimePoint> lastReadAt_;

    alignas(64) std::mutex mutex_; // guards the rest
    bool stopping_ = false;
    std::size_t living_ = 0;
    std::vector<std::unique_ptr<Worker>> workers_;
    std::vector<Worker*> sleepers_;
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
    std::thread watchdog_;
};

} // namespace missive::detail
