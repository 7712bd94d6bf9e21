// The pool's watchdog: one thread that rings the alarms, and patrols while any worker is busy.
//
// A worker that stays in one handler from one patrol to the next has its queue handed on. If it
// is asleep there, it stops counting as active, so a spare stands in. If it only computes, another
// thread would gain nothing; should every worker be computing, the watchdog does the I/O itself.
//
// It also starts the env's other threads. They thus inherit, through it, the state of the thread
// that made the env. They could not set that themselves: raising a priority takes privileges.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/pool/thread_pool.hpp>

namespace missive::detail {

inline void ThreadPool::start(std::function<void()> tick) {
    const std::lock_guard guard(mutex_);
    threads.start(name_.substr(0, 6) + "-watchdog", [this] { watch(); });
    tick_ = std::move(tick); // last: it holds the env, which must go if the thread cannot start
}

inline void ThreadPool::startThread(const std::string& name, const std::function<void()>& body) {
    const auto start = [&] { threads.start(name, body); };
    std::unique_lock guard(mutex_);
    const bool mayStartHere = isWatchdog();
    guard.unlock();
    mayStartHere ? start() : threadStarts_.call(start, [this] { tickAt(TimePoint()); });
}

inline void ThreadPool::tickAt(TimePoint time) noexcept {
    const std::lock_guard guard(mutex_);
    nextTick_ = std::min(nextTick_, time);
    setClock();
}

inline void ThreadPool::join() {
    threads.join();
    tick_ = nullptr;
    // What was posted last may hold the env, and so the very queue that it is in.
    while (pollSome(eventsPerPoll)) {
    }
}

inline void ThreadPool::watch() {
    std::unique_lock guard(mutex_);
    watchdog_ = std::this_thread::get_id();
    while ((!stopping_ || living_ > 0) && !origin.isInherited()) {
        setClock();
        guard.unlock();
        clock_.sleep();
        guard.lock();
        clockSetFor_ = TimePoint::max();
        const TimePoint time = now();
        if (time >= nextTick_) {
            nextTick_ = TimePoint::max();
            startWantedWorkers(guard);
            guard.unlock();
            threadStarts_.serve();
            tick_();
            guard.lock();
        }
        if (time >= nextPatrol_) {
            guard.unlock();
            patrol();
            guard.lock();
            nextPatrol_ = needsWatching() ? now() + patrolPeriod : TimePoint::max();
        }
    }
    guard.unlock();
    threadStarts_.close();
}

inline void ThreadPool::startWantedWorkers(std::unique_lock<std::mutex>& guard) noexcept {
    for (std::size_t left = std::exchange(workersWanted_, 0); left > 0; --left) {
        wakeOne(guard);
        if (!guard.owns_lock()) {
            guard.lock();
        }
    }
    // Should no thread be had, a patrol tries again.
    if (needsWatching()) {
        rouseWatchdog();
    }
}

inline void ThreadPool::patrol() {
    bool someoneGoesOn = false;
    for (Worker* worker = newest_; worker != nullptr; worker = worker->older) {
        someoneGoesOn |= checkOn(*worker);
    }

    std::unique_lock guard(mutex_);
    if (lent_ && !borrowed_ && now() - lastWaitEnded_ > patrolPeriod / 8) {
        lent_ = false;
    }
    const bool isNetworkUnattended = poller_ != nullptr && pollingWorker_ == nullptr && !lent_ &&
                                     !stopping_ && (!hasPolled_ || active_ == 0);
    hasPolled_ = false;
    if ((shared_.seemsEmpty() && !isNetworkUnattended) || wakeOne(guard) || someoneGoesOn) {
        return;
    }
    guard.unlock();
    pollSome(eventsPerPoll);
    doChores();
    hasPolled_ = false;
}

// Returns whether the worker is getting through its jobs.
inline bool ThreadPool::checkOn(Worker& worker) {
    const State state = worker.state;
    if (state != State::Active && state != State::Stuck) {
        return false;
    }
    if (!worker.overdue) {
        worker.overdue = true;
        worker.patrolsStuck = 0;
        return true;
    }
    spill(worker);

    // Asking the system takes some 10 us, so a known sleeper is asked about less and less often.
    const std::uint32_t patrols = ++worker.patrolsStuck;
    const bool isWorthAsking =
        state == State::Active || std::has_single_bit(patrols) || patrols % 256 == 0;
    if (isWorthAsking) {
        const bool isBlocked = retrying([&] { return worker.probe.isBlocked(patrols); });
        const std::lock_guard guard(mutex_);
        if (worker.state == state && worker.overdue) {
            setState(worker, isBlocked ? State::Stuck : State::Active);
            worker.overdue = true;
        }
    }
    return false;
}

inline void ThreadPool::doChores() {
    for (std::size_t left = shared_.size(); left > 0; --left) {
        Job* const job = shared_.popChore();
        if (job == nullptr) {
            return;
        }
        job->run(YieldFlag());
    }
}

// The rest is called with mutex_ held.

inline bool ThreadPool::needsWatching() const noexcept {
    const bool isNetworkAttended = poller_ == nullptr || pollingWorker_ != nullptr || borrowed_;
    return !isNetworkAttended || !shared_.seemsEmpty() ||
           std::ranges::any_of(workers_, [](const auto& worker) {
               return worker->state == State::Active || worker->state == State::Stuck;
           });
}

inline void ThreadPool::rouseWatchdog() noexcept {
    if (nextPatrol_ == TimePoint::max()) {
        nextPatrol_ = now() + patrolPeriod;
        setClock();
    }
}

// Under light traffic, calling a patrol off is cheaper than letting it find nothing.
inline void ThreadPool::restWatchdog(const Worker& lastAwake) noexcept {
    if (lastAwake.spinner.lastSleep() > patrolPeriod / 2 && !needsWatching()) {
        nextPatrol_ = TimePoint::max();
        setClock();
    }
}

inline void ThreadPool::setClock() noexcept {
    const bool isOver = stopping_ && living_ == 0;
    const TimePoint time = isOver ? TimePoint() : std::min(nextTick_, nextPatrol_);
    // A child process shares the clock with its parent.
    if (std::exchange(clockSetFor_, time) != time && !origin.isInherited()) {
        clock_.set(time);
    }
}

} // namespace missive::detail
