// Backoff: the pauses between attempts at something that keeps failing. Each is twice the last.
#pragma once

#include <algorithm>

#include <missive/api/time.hpp>

namespace missive::detail {

class Backoff {
public:
    Backoff(Duration shortest, Duration longest) noexcept
        : shortest_(shortest), longest_(longest) {}

    [[gnu::noinline]] Duration next() noexcept {
        const Duration doubled = 2 * std::min(last_, Duration::max() / 2);
        return last_ = std::min(std::max(doubled, shortest_), longest_);
    }

    // The next pause is the shortest again.
    void reset() noexcept { last_ = {}; }

private:
    Duration shortest_;
    Duration longest_;
    Duration last_{};
};

} // namespace missive::detail
