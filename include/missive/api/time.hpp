// The library's units of time.
#pragma once

#include <chrono>

namespace missive {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

// A length of time as users give it: any std::chrono::duration. It rounds up, and what is too long
// for a Duration, such as seconds::max(), stays as long as can be.
struct Timespan : Duration {
    constexpr Timespan() noexcept : Duration(0) {}

    template <class Rep, class Period>
    constexpr Timespan(std::chrono::duration<Rep, Period> length) noexcept
        : Duration(fit(length)) {}

private:
    template <class Given>
    static constexpr Duration fit(Given length) noexcept {
        constexpr double longest = 9.2e9;
        const double seconds = std::chrono::duration<double>(length).count();
        if (seconds > -longest && seconds < longest) {
            return std::chrono::ceil<Duration>(length);
        }
        return seconds < 0 ? -Duration::max() : Duration::max();
    }
};

namespace detail {

// Times near the end of the clock stand for "never", and must not wrap.
constexpr TimePoint saturatingAdd(TimePoint time, Duration delay) noexcept {
    return delay > TimePoint::max() - time ? TimePoint::max() : time + delay;
}

} // namespace detail
} // namespace missive
