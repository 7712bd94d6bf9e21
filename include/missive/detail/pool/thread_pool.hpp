// ThreadPool: the default driver. Its workers run the endpoints and, when idle, the I/O.
//
// This file is a worker's loop, and what a wait does to it. Worker decides what runs next
// and what may be stolen, IdleWorkers sleeps and wakes, and Watchdog deals with long handlers.
//
// Threads: any. Workers start on demand. Ownership: it owns all of those parts.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include <missive/api/config.hpp>
#include <missive/detail/base/cores.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/scoped.hpp>
#include <missive/detail/pool/driver.hpp>
#include <missive/detail/pool/promise_waiter.hpp>
#include <missive/detail/pool/watchdog.hpp>

namespace missive::detail {

class ThreadPool;

// Null on other threads, and while the worker waits for a promise.
struct CurrentWorker {
    ThreadPool* pool = nullptr;
    Worker* worker = nullptr;
};
[[gnu::visibility("default")]] inline constinit thread_local CurrentWorker currentWorker{};
inline const AtFork leavePoolAtFork([] { currentWorker = {}; });

class ThreadPool final : public Driver {
public:
    explicit ThreadPool(const RpcEnvConfig& config)
        : ThreadPool(config, std::max(config.maxThreads, config.threads)) {}
    [[gnu::cold]] ~ThreadPool() override {
        stop();
        join();
    }

    [[gnu::cold]] void start(Action tick) override {
        watchdogThread_.start(
            name_.substr(0, 6) + "-watchdog",
            [this, tick = std::move(tick)] {
                workers_.startWantedWorkers();
                tick();
            },
            [this] { makeRound(); });
    }

    // From now on idle workers wait in `poller`.
    [[gnu::cold]] void attach(std::shared_ptr<Poller> poller) noexcept {
        token_.attach(std::move(poller));
        workers_.wakeOne();
    }

    void schedule(Job& job, When when) noexcept override {
        if (currentWorker.pool != this) {
            scheduleFromOutside(job);
        } else if (!currentWorker.worker->tryAddQuickly(job, when)) {
            scheduleOn(*currentWorker.worker, job, when);
        }
    }

    // The waiting thread runs no handler. If it is a worker, even another env's, its jobs go to
    // the other workers now rather than at the watchdog's next round.
    void block(Promise& promise) override {
        const auto [pool, worker] = currentWorker;
        const Scoped outsider(currentWorker, CurrentWorker());
        const void* const target = dynamic_cast<const void*>(&promise.target());
        if (pool != nullptr && !pool->tryBeginWait(*worker, target)) {
            promise.giveUp({Errc::WouldDeadlock, "16 times maxThreads handlers already wait in "
                                                 "get() or askSync(); use co_await or then()"});
            return;
        }
        const bool isRemote = !promise.target().isLocal() && token_.isAttached();
        const bool borrows = isRemote && workers_.beginRemoteWait();
        static thread_local PromiseWaiter waiter;
        borrows ? waiter.poll(promise, token_, maySpin_) : waiter.sleep(promise, maySpin_);
        if (pool != nullptr) {
            pool->endWait(*worker, target);
        }
        if (isRemote) {
            workers_.endRemoteWait(borrows, pool == this);
        }
    }

    bool isRunningHere() const noexcept override { return currentWorker.pool == this; }
    bool hasThreads() const noexcept override { return true; }
    void tickAt(TimePoint time) noexcept override { watchdogThread_.tickAt(time); }
    [[gnu::cold]] void startThread(const std::string& name, const Action& body) override {
        watchdogThread_.startThread(name, body);
    }

    [[gnu::cold]] void stop() noexcept override { workers_.stop(); }

    [[gnu::cold]] void join() override {
        threads.join();
        watchdogThread_.releaseEnv();
        // What was posted last may hold the env, and so the very queue that it is in.
        while (token_.poll(PollToken::eventsPerBatch)) {
        }
    }

private:
    // A look at a worker's next-job slot takes its busiest cache line away, so a spinning thief
    // mostly watches the queues. Rounds of two 5 us jobs then gain 1.52 times instead of 1.42.
    static constexpr unsigned looksPerSlotLook = 32;
    static constexpr auto clock = [] { return std::chrono::steady_clock::now(); };

    ThreadPool(const RpcEnvConfig& config, std::size_t maxThreads)
        : name_(config.name), waiting_(maxThreads),
          workers_({name_.substr(0, 8) + "-worker", config.threads, maxThreads,
                    [this](Worker& worker) { work(worker); }},
                   shared_, token_, watchdogThread_) {}

    [[gnu::noinline]] void scheduleFromOutside(Job& job) noexcept {
        const bool isIo = job.isIo();
        shared_.push(job);
        if ((isIo ? workers_.callForHelp() : workers_.callUnlessOneIsNear()) == PoolState::Ended) {
            runLeftovers();
        }
    }

    // The last worker may end while the watchdog is moving its jobs to the shared queue.
    void makeRound() noexcept {
        Watchdog(workers_, shared_, token_, waiting_).makeRound();
        if (!shared_.seemsEmpty() && workers_.state() == PoolState::Ended) {
            runLeftovers();
        }
    }

    // A pool that has ended leaves its jobs to whoever has queued them.
    void runLeftovers() noexcept {
        while (Job* const left = shared_.pop()) {
            left->run(YieldFlag());
        }
    }

    [[gnu::noinline]] void scheduleOn(Worker& worker, Job& job, When when) noexcept {
        if (worker.state() == WorkerState::Blocked) { // its handler may be about to sleep again
            scheduleFromOutside(job);
            return;
        }
        // Another thread streams to the endpoint, and each turn takes the mailbox's cache line from
        // it. Letting a batch gather doubles the rate of such a stream.
        if (when == When::AfterAPause && maySpin_ && worker.length() == 0 && shared_.seemsEmpty()) {
            Spinner::pause(std::chrono::microseconds(6), [] { return false; });
        }
        if (worker.add(job, when)) {
            workers_.callForHelp();
        }
    }

    void work(Worker& worker) {
        const Scoped here(currentWorker, CurrentWorker{this, &worker});
        // If a handler forks and returns, the child's copy of this thread ends.
        while (!origin.isInherited()) {
            if (worker.isSliceOver()) [[unlikely]] {
                endSlice(worker);
            }
            // The timer runs from one handler to the next. If it stands, findJob() must start it.
            Job* job = worker.timer().isRunning() ? worker.takeNext() : nullptr;
            job = job != nullptr ? job : findJob(worker);
            if (job != nullptr) {
                worker.run(*job);
            } else if (workers_.sleep(worker)) {
                holdBackIfTooManyWait(worker);
            } else {
                return;
            }
        }
    }

    // Jobs from outside and from the network join the queue, so each waits for one turn of the
    // others at most. A worker that is one too many gives its jobs away, and so goes to sleep.
    [[gnu::noinline]] void endSlice(Worker& worker) {
        worker.stopTimer(clock);
        if (worker.isAskedToYield() && token_.poll(PollToken::eventsPerBatch)) {
            holdBackIfTooManyWait(worker);
        }
        if (worker.state() == WorkerState::Blocked) {
            workers_.setState(worker, WorkerState::Active);
        }
        const bool isOneTooMany = workers_.hasTooManyActive();
        worker.startSlice(isOneTooMany ? JobList() : shared_.takeAll());
        if (isOneTooMany) {
            shared_.append(worker.takeAll());
        }
    }

    // The timer runs only during handlers, since nobody gains by stealing from a worker's I/O.
    [[gnu::noinline]] Job* findJob(Worker& worker) {
        Job* job = worker.take();
        if (job == nullptr && !workers_.hasTooManyActive()) {
            job = shared_.pop();
            job = job != nullptr ? job : search(worker);
        }
        if (job == nullptr || job->isIo()) {
            worker.stopTimer(clock);
        } else if (!worker.timer().isRunning()) {
            worker.startTimer(clock);
            // Unless somebody else reads the network, the next request waits for this job too.
            // Counting it serves two clients 1.8 times as fast, if handlers take 300 us.
            const bool isNetworkWaiting = token_.isFree() && !workers_.isPollerLent();
            if (worker.timer().isWorthWaking(worker.length() + (isNetworkWaiting ? 1 : 0)) ||
                (worker.hasLongJobs() && shared_.seemsToHaveWork())) {
                workers_.callForHelp();
            }
        }
        return job;
    }

    Job* search(Worker& worker) {
        worker.stopTimer(clock);
        Job* job = nullptr;
        unsigned looks = 0;
        const auto isFound = [&] {
            job = shared_.pop();
            while (job == nullptr && maySpin_ && !workers_.isPollerLent() && token_.poll(1)) {
                holdBackIfTooManyWait(worker);
                job = worker.take();
                job = job != nullptr ? job : shared_.pop(); // a peer may never fall silent
            }
            job = job != nullptr ? job : steal(worker, looks++ % looksPerSlotLook == 0);
            return job != nullptr;
        };
        if (maySpin_ && worker.spinner.pays() && shared_.tryBeginSpinning()) {
            worker.spinner.spin(isFound);
            shared_.endSpinning();
        } else {
            isFound();
        }
        return job;
    }

    Job* steal(Worker& thief, bool looksAtSlots) noexcept {
        const auto pause = [](const RunQueue& queue) {
            Spinner::pause(JobTimer::stealCost / 2, [&] { return queue.size() > 0; });
        };
        for (Worker* victim = workers_.newest(); victim != nullptr; victim = victim->older()) {
            if (victim == &thief || waiting_.limits().holdsBacklog() ||
                (!looksAtSlots && victim->hasLongJobs() && !victim->hasQueue())) {
                continue;
            }
            if (Job* const job = thief.stealFrom(*victim, pause)) {
                if (victim->hasLongJobs()) {
                    thief.spinner.expectMore();
                }
                return job;
            }
        }
        return nullptr;
    }

    // After polling. What the network has woken may be yet more handlers that will wait.
    void holdBackIfTooManyWait(Worker& worker) noexcept {
        if (waiting_.limits().holdsNetwork()) [[unlikely]] {
            shared_.append(worker.takeAll());
        }
    }

    // The worker writes its own asks: leaving that to another makes a remote askSync() take three
    // times as long. The job that it woke last is most likely the one that it waits for.
    bool tryBeginWait(Worker& worker, const void* target) noexcept {
        if (!waiting_.tryAdd(target)) {
            return false;
        }
        worker.stopTimer(clock);
        for (JobList jobs = worker.takeIo(); Job* const job = jobs.pop();) {
            job->run(YieldFlag());
        }
        if (Job* const job = worker.takeNext()) {
            shared_.pushAwaited(*job);
        }
        shared_.append(worker.takeAll());
        workers_.setState(worker, WorkerState::Waiting);
        if (shared_.hasWork()) {
            workers_.callForHelp();
        }
        return true;
    }

    void endWait(Worker& worker, const void* target) noexcept {
        waiting_.remove(target);
        workers_.setState(worker, WorkerState::Active);
        worker.startTimer(clock);
    }

    const std::string name_;
    const bool maySpin_ = usableCores() > 1;
    WatchdogThread watchdogThread_{threads};
    WaitingHandlers waiting_;
    SharedQueue shared_{waiting_.limits()};
    PollToken token_;
    IdleWorkers workers_;
};

} // namespace missive::detail
