// WorkerStates: which workers there are and what each is doing. It decides whom to wake, and when
// to start a thread. IdleWorkers carries that out.
//
// At most `threads` workers are active, except just after a blocked one has come back. Workers
// that are blocked or waiting do not count, so spares stand in for them. There are at most
// `maxThreads` in all, apart from those that wait: WaitLimits bounds these.
//
// Threads: the first group of functions is for any thread, the rest for one at a time.
// Ownership: it owns the workers.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/pool/worker.hpp>

namespace missive::detail {

class WorkerStates {
public:
    WorkerStates(std::size_t threads, std::size_t maxThreads) noexcept
        : threads_(threads), maxThreads_(maxThreads) {}

    // The head of a list that only grows. Acquire pairs with the release in activateNew().
    Worker* newest() const noexcept { return newest_.load(std::memory_order_acquire); }
    bool hasVacancy() const noexcept { return active_ < threads_; }
    bool hasTooManyActive() const noexcept { return active_ > threads_; }
    bool isAnyInShortJobs() const noexcept {
        const Worker* worker = newest();
        while (worker != nullptr && !worker->isInShortJobs()) {
            worker = worker->older_;
        }
        return worker != nullptr;
    }

    std::size_t vacancies() const noexcept { return hasVacancy() ? threads_ - active_ : 0; }
    bool isAnyActive() const noexcept { return active_ > 0; }
    bool isAnyBlocked() const noexcept { return blocked_ > 0; }
    bool isAnyAlive() const noexcept { return alive_ > 0; }
    bool isAnyPolling() const noexcept { return polling_ != nullptr; }
    bool hasSpares() const noexcept { return alive_ > threads_; }

    void set(Worker& worker, WorkerState state) noexcept {
        using enum WorkerState;
        const WorkerState old = worker.state_;
        const auto change = [&](WorkerState counted) {
            return static_cast<std::size_t>(state == counted) -
                   static_cast<std::size_t>(old == counted);
        };
        active_ += change(Active);
        blocked_ += change(Blocked);
        waiting_ += change(Waiting);
        alive_ -= change(Retired);
        if (old == Asleep) {
            std::erase(sleepers_, &worker);
        }
        if (state == Asleep) {
            sleepers_.push_back(&worker);
        }
        if (old == Polling || state == Polling) {
            polling_ = state == Polling ? &worker : nullptr;
        }
        if (state == Active && old != Active && old != Blocked) {
            worker.shouldYield_ = false; // the time that it was away is no stall
        }
        worker.state_ = state;
    }

    struct Wakeup {
        Worker* worker = nullptr;
        bool needsNewThread = false;
    };

    // Who should fill a vacancy, if anyone can. The worker that slept last has the warmest cache,
    // and the one in the poller is left there while anybody else can be had.
    Wakeup chooseWakeup() const noexcept {
        if (!hasVacancy()) {
            return {};
        }
        if (!sleepers_.empty()) {
            return {.worker = sleepers_.back()};
        }
        if (vacancies() > (isAnyPolling() ? 1 : 0) && alive_ - waiting_ < maxThreads_) {
            return {.needsNewThread = true};
        }
        return {.worker = polling_};
    }

    Worker* polling() const noexcept { return polling_; }

    // The worker for a new thread.
    [[gnu::cold]] Worker& activateNew() noexcept {
        Worker* worker = newest();
        while (worker != nullptr && worker->state_ != WorkerState::Retired) {
            worker = worker->older_;
        }
        if (worker == nullptr) {
            worker = all_.emplace_back(retrying([] { return std::make_unique<Worker>(); })).get();
            worker->older_ = newest();
            newest_.store(worker, std::memory_order_release);
        }
        set(*worker, WorkerState::Active);
        return *worker;
    }

private:
    const std::size_t threads_;
    const std::size_t maxThreads_;
    std::atomic<Worker*> newest_{nullptr};
    Relaxed<std::size_t> active_;
    std::size_t blocked_ = 0;
    std::size_t waiting_ = 0;
    std::size_t alive_ = 0;
    Worker* polling_ = nullptr;
    RetryingVector<Worker*> sleepers_;
    RetryingVector<std::unique_ptr<Worker>> all_;
};

} // namespace missive::detail
