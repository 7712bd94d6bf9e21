// How workers start, sleep, wake and retire. One sleeps in the poller, the others on their own
// condition variables.
#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <mutex>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/pool/thread_pool.hpp>

namespace missive::detail {

// Returns false if the thread is to end.
[[gnu::noinline]] inline bool ThreadPool::sleep(Worker& worker) {
    std::unique_lock guard(mutex_);
    setState(worker, State::Asleep);
    if (active_ < threads_ && !shared_.isEmpty()) {
        setState(worker, State::Active);
        return true;
    }
    worker.spinner.sleep([&] {
        Poller* const poller = poller_;
        if (poller != nullptr && !stopping_ && !lent_ && takePoller()) {
            sleepInPoller(worker, *poller, guard);
        } else {
            sleepUntilWoken(worker, guard);
        }
    });
    if (worker.state == State::Retired) {
        return false; // once unlocked, `worker` may be another thread's
    }
    guard.unlock();
    if (!worker.queue.seemsEmpty()) {
        beginWork(worker, worker.queue.size() > 0 && worker.queue.hasNext());
    }
    return true;
}

inline void ThreadPool::sleepInPoller(Worker& worker, Poller& poller,
                                      std::unique_lock<std::mutex>& guard) {
    setState(worker, State::Polling);
    pollingWorker_ = &worker;
    restWatchdog(worker);
    guard.unlock();
    poller.wait();
    guard.lock();
    returnPoller();
    pollingWorker_ = nullptr;
    setState(worker, State::Active);
}

inline void ThreadPool::sleepUntilWoken(Worker& worker, std::unique_lock<std::mutex>& guard) {
    sleepers_.push_back(&worker);
    restWatchdog(worker);
    const auto isCalled = [&] { return worker.state == State::Active || stopping_; };
    while (!isCalled()) {
        if (living_ <= threads_) {
            worker.woken.wait(guard);
        } else if (!worker.woken.wait_for(guard, spareLifetime, isCalled) && living_ > threads_) {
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
inline void ThreadPool::setState(Worker& worker, State state) noexcept {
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
inline bool ThreadPool::wakeOne(std::unique_lock<std::mutex>& guard) noexcept {
    if (active_ >= threads_ || (stopping_ && living_ == 0)) {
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

inline bool ThreadPool::startWorker() noexcept {
    if (!isWatchdog()) {
        workersWanted_ = std::min(workersWanted_ + 1, threads_);
        nextTick_ = TimePoint();
        setClock();
        return true;
    }
    Worker* worker = newest_;
    while (worker != nullptr && worker->state != State::Retired) {
        worker = worker->older;
    }
    if (worker == nullptr) {
        worker = workers_.emplace_back(retrying([this] { return std::make_unique<Worker>(*this); }))
                     .get();
        worker->older = newest_;
        newest_ = worker;
    }
    worker->probe.detach();
    setState(*worker, State::Active);
    try {
        threads.start(name_.substr(0, 8) + "-worker", [this, worker] {
            worker->probe.attach();
            currentWorker = worker;
            work(*worker);
            currentWorker = nullptr;
        });
    } catch (const std::exception&) {
        // Out of threads, or of memory. The watchdog tries again for as long as work is waiting.
        setState(*worker, State::Retired);
        return false;
    }
    ++living_;
    return true;
}

} // namespace missive::detail
