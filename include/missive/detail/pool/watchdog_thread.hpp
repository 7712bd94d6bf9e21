// WatchdogThread: the thread that rings the env's alarms (a tick) and runs the Watchdog (a round),
// each at a time that any thread may set.
//
// It also starts the env's other threads. Through it they inherit the state of the thread that
// made the env. They could not set that themselves: raising a priority takes privileges.
//
// Threads: any. It holds no lock while it calls out. Ownership: `tick` keeps the env alive.
#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <missive/detail/base/alarm_clock.hpp>
#include <missive/detail/base/call_queue.hpp>
#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/thread_group.hpp>

namespace missive::detail {

class WatchdogThread {
public:
    static constexpr TimePoint never = TimePoint::max();
    static constexpr TimePoint atOnce{};

    explicit WatchdogThread(ThreadGroup& threads) : threads_(threads) {}

    [[gnu::cold]] void start(const std::string& name, Action tick, Action round) {
        const std::lock_guard guard(mutex_);
        threads_.start(name, [this] { run(); });
        // Last, since the env must go if the thread cannot start.
        tick_ = std::move(tick);
        round_ = std::move(round);
    }

    // The earliest time counts.
    void tickAt(TimePoint time) noexcept {
        const std::lock_guard guard(mutex_);
        nextTick_ = std::min(nextTick_, time);
        setClock();
    }

    // The latest call counts.
    void roundAt(TimePoint time) noexcept {
        const std::lock_guard guard(mutex_);
        nextRound_ = time;
        setClock();
    }

    bool isThisThread() const noexcept { return std::this_thread::get_id() == id_; }

    // Throws std::system_error.
    [[gnu::cold]] void startThread(const std::string& name, const Action& body) {
        const auto start = [&] { threads_.start(name, body); };
        isThisThread() ? start() : threadStarts_.call(start, [this] { tickAt(atOnce); });
    }

    [[gnu::cold]] void stop() noexcept {
        const std::lock_guard guard(mutex_);
        isStopping_ = true;
        setClock();
    }

    // Once the thread has been joined.
    void releaseEnv() noexcept { tick_ = {}; }

private:
    void run() {
        id_ = std::this_thread::get_id();
        std::unique_lock guard(mutex_);
        while (!isStopping_ && !origin_.isInherited()) {
            setClock();
            guard.unlock();
            clock_.sleep();
            guard.lock();
            clockSetFor_ = never;
            const TimePoint now = std::chrono::steady_clock::now();
            if (now >= nextTick_) {
                nextTick_ = never;
                guard.unlock();
                threadStarts_.serve();
                tick_();
                guard.lock();
            }
            if (now >= nextRound_ && !origin_.isInherited()) {
                nextRound_ = never;
                guard.unlock();
                round_();
                guard.lock();
            }
        }
        guard.unlock();
        threadStarts_.close();
    }

    [[gnu::noinline]] void setClock() noexcept {
        const TimePoint time = isStopping_ ? atOnce : std::min(nextTick_, nextRound_);
        // A child process shares the clock with its parent.
        if (std::exchange(clockSetFor_, time) != time && !origin_.isInherited()) {
            clock_.set(time);
        }
    }

    ThreadGroup& threads_;
    const ProcessStamp origin_{};
    Relaxed<std::thread::id> id_; // only the thread that wrote it can find it equal to its own
    AlarmClock clock_;
    CallQueue threadStarts_;
    Action tick_;
    Action round_;

    std::mutex mutex_; // guards the rest
    bool isStopping_ = false;
    TimePoint nextTick_ = never;
    TimePoint nextRound_ = never;
    TimePoint clockSetFor_ = never;
};

} // namespace missive::detail
