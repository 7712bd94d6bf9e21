// How a thread waits in get() or askSync(). It never runs the pool's jobs meanwhile.
//
// A thread that makes one remote call after another borrows the poller and reads its own replies,
// which saves a hop between threads each time. The workers leave the poller alone between its
// calls, until a patrol finds that the calls have ceased.
#pragma once

#include <mutex>
#include <thread>

#include <missive/detail/base/spin_wait.hpp>
#include <missive/detail/dispatch/context.hpp>
#include <missive/detail/dispatch/promise.hpp>
#include <missive/detail/pool/bell.hpp>
#include <missive/detail/pool/thread_pool.hpp>

namespace missive::detail {

inline void ThreadPool::block(Promise& promise) {
    static thread_local Spinner spinner;
    Worker* const worker = currentWorker; // perhaps another env's
    const Scoped<Worker*> outsider(currentWorker, nullptr);
    if (worker != nullptr) {
        worker->pool.standDown(*worker);
    }

    const bool isRemote = !promise.target().isLocal() && poller_ != nullptr;
    const bool borrows = isRemote && beginRemoteWait();
    if (borrows) {
        pollUntilSettled(promise, spinner);
    } else {
        sleepUntilSettled(promise, spinner);
    }

    if (worker != nullptr) {
        const std::lock_guard guard(worker->pool.mutex_);
        worker->pool.setState(*worker, State::Active);
    }
    if (isRemote) {
        endRemoteWait(borrows, worker != nullptr && &worker->pool == this);
    }
}

// The job counts as a call in the row, and its time as no pause. But the poller is not held
// meanwhile, so a patrol takes it back if the job is slow.
inline void ThreadPool::runBetweenWaits(Job& job) noexcept {
    if (poller_ != nullptr) {
        endRemoteWait(beginRemoteWait(), isRunningHere());
    }
    job.run(YieldFlag());
    const std::lock_guard guard(mutex_);
    lastWaitEnded_ = now();
}

// The worker's queue goes to the others now, not at the next patrol. But its unwritten asks it
// writes itself, which is quicker than waking someone.
inline void ThreadPool::standDown(Worker& worker) {
    doChoresOf(worker);
    spill(worker);
    {
        const std::lock_guard guard(mutex_);
        setState(worker, State::Waiting);
    }
    if (!shared_.isEmpty()) {
        findHelp();
    }
}

inline bool ThreadPool::beginRemoteWait() {
    // The last of a row leaves the network unread for up to a patrol, so the row must be long.
    constexpr unsigned rowWorthLending = 16;
    std::unique_lock guard(mutex_);
    const bool isAlone = ++remoteWaiters_ == 1;
    waitsInARow_ = isAlone && now() - lastWaitEnded_ < patrolPeriod / 8 ? waitsInARow_ + 1 : 0;
    if (isAlone && (lent_ || waitsInARow_ >= rowWorthLending)) {
        lent_ = borrowed_ = true;
        if (pollingWorker_ != nullptr) {
            poller_.load()->interrupt();
        }
        return true;
    }
    if (!borrowed_ && pollingWorker_ == nullptr && !spinning_) {
        wakeOne(guard);
    }
    return false;
}

inline void ThreadPool::endRemoteWait(bool borrowed, bool isWorker) {
    std::unique_lock guard(mutex_);
    --remoteWaiters_;
    lastWaitEnded_ = now();
    if (!borrowed) {
        return;
    }
    borrowed_ = false;
    lent_ = remoteWaiters_ == 0 && !isWorker;
    rouseWatchdog();
    if (remoteWaiters_ > 0) {
        wakeOne(guard);
    }
}

inline void ThreadPool::pollUntilSettled(Promise& promise, Spinner& spinner) {
    for (SpinWait wait; !takePoller(); wait.pause()) {
        if (promise.isSettled()) {
            return;
        }
    }
    Poller& poller = *poller_;
    const auto isAnswered = [&] {
        return promise.isSettled() || (poller.poll() && promise.isSettled());
    };
    if (!maySpin_ || !spinner.pays() || !spinner.spin(isAnswered)) {
        promise.whenSettled([&poller, waiter = std::this_thread::get_id()](Promise& /*settled*/) {
            if (std::this_thread::get_id() != waiter) {
                poller.interrupt();
            }
        });
        spinner.sleep([&] {
            while (!promise.isSettled() && !promise.failIfInherited()) {
                poller.wait();
            }
        });
    }
    returnPoller();
}

inline void ThreadPool::sleepUntilSettled(Promise& promise, Spinner& spinner) const {
    if (maySpin_ && spinner.pays() && spinner.spin([&] { return promise.isSettled(); })) {
        return;
    }
    const Bell bell(promise);
    spinner.sleep([&] { bell.wait(); });
}

} // namespace missive::detail
