// The library's units of time.
#pragma once

#include <chrono>

namespace missive {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

namespace detail {

// Times near the end of the clock stand for "never", and must not wrap.
constexpr TimePoint saturatingAdd(TimePoint time, Duration delay) noexcept {
    return delay > TimePoint::max() - time ? TimePoint::max() : time + delay;
}

} // namespace detail
} // namespace missive
