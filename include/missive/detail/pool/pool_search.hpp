// How a worker with an empty queue finds a job: in the shared queue, on the network, or in another
// worker's queue.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <missive/detail/pool/thread_pool.hpp>

namespace missive::detail {

// The worker's own queue is empty.
[[gnu::noinline]] inline Job* ThreadPool::search(Worker& worker) {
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
    const bool isNetworked = pollsWhileSearching();
    if (isNetworked) {
        weighWork(worker);
    }
    Job* job = nullptr;
    Sighting lastSeen;
    unsigned looks = 0;
    const auto found = [&] {
        job = shared_.pop();
        while (job == nullptr && isNetworked && !lent_ && pollSome(1)) {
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

inline void ThreadPool::beginWork(Worker& worker, bool isMoreWaiting) noexcept {
    worker.isSearching = false;
    if (pollsWhileSearching()) {
        worker.busySince = now();
        worker.jobsBefore = worker.jobsStarted;
        // Another should read the network meanwhile, or heavy requests would never overlap.
        isMoreWaiting |= isWorkHeavy_ && !pollerTaken_;
    }
    if (isMoreWaiting) {
        findHelp();
    }
}

inline void ThreadPool::weighWork(Worker& worker) noexcept {
    const std::uint32_t jobs =
        worker.jobsStarted - std::exchange(worker.jobsBefore, worker.jobsStarted);
    if (jobs > 0) {
        isWorkHeavy_ = now() - worker.busySince > jobs * heavyJob;
    }
}

// Takes half of another's queue, or its next job if it is still in the job last seen.
inline Job* ThreadPool::steal(Worker& thief, Sighting& lastSeen) {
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

// Acquire and release make each poller see what the last one did.
inline bool ThreadPool::takePoller() noexcept {
    return !pollerTaken_.load(std::memory_order_relaxed) &&
           !pollerTaken_.exchange(true, std::memory_order_acquire);
}

inline void ThreadPool::returnPoller() noexcept {
    hasPolled_ = true;
    pollerTaken_.store(false, std::memory_order_release);
}

inline bool ThreadPool::pollSome(unsigned atMost) noexcept {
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

} // namespace missive::detail
