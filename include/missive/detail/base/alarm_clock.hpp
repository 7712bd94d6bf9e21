// AlarmClock: one thread sleeps until a time that others may move. On Linux moving it does not
// wake the sleeper, which is what makes a watchdog cheap under light traffic.
#pragma once

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <system_error>

#if defined(__linux__)
#include <sys/timerfd.h>
#include <unistd.h>
#endif

#include <missive/api/config.hpp>

namespace missive::detail {

#if defined(__linux__)

class AlarmClock {
public:
    AlarmClock() : timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) {
        if (timer_ < 0) {
            throw std::system_error(errno, std::generic_category(), "cannot create a timer");
        }
    }
    AlarmClock(const AlarmClock&) = delete;
    AlarmClock& operator=(const AlarmClock&) = delete;
    ~AlarmClock() { ::close(timer_); }

    [[gnu::noinline]] void set(TimePoint time) const noexcept {
        // A time of zero would switch the timer off.
        const std::int64_t nanoseconds = std::max<std::int64_t>(time.time_since_epoch().count(), 1);
        itimerspec setting{};
        setting.it_value.tv_sec = nanoseconds / std::nano::den;
        setting.it_value.tv_nsec = nanoseconds % std::nano::den;
        timerfd_settime(timer_, TFD_TIMER_ABSTIME, &setting, nullptr);
    }

    // May return early.
    void sleep() const noexcept {
        std::uint64_t expiries = 0;
        [[maybe_unused]] const auto size = ::read(timer_, &expiries, sizeof expiries);
    }

private:
    int timer_;
};

#else

class AlarmClock {
public:
    [[gnu::noinline]] void set(TimePoint time) noexcept {
        const std::lock_guard guard(mutex_);
        time_ = time;
        moved_.notify_one();
    }

    void sleep() noexcept {
        std::unique_lock guard(mutex_);
        const TimePoint latest = std::chrono::steady_clock::now() + std::chrono::hours(1);
        moved_.wait_until(guard, std::min(time_, latest));
    }

private:
    std::mutex mutex_;
    std::condition_variable moved_;
    TimePoint time_ = TimePoint::max();
};

#endif

} // namespace missive::detail
