// CatchUp: decides when a job that is behind, such as an endpoint with a full mailbox, may run
// again at once, ahead of the queue.
//
// A long job may send thousands of messages, while their receiver gets one short turn. So after a
// long job, jobs that are behind may go first for up to four times as long as it took. Without
// that, bursts from 100 endpoints to one run at 0.6 of the speed, in five times the memory.
//
// Time is counted in the watchdog's rounds. Threads: the worker's own.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace missive::detail {

class CatchUp {
public:
    // A job has ended its turn, and is behind. Returns whether it runs next.
    bool onBehind() noexcept {
        wasBehind_ = true;
        return roundsLeft_ > 0;
    }

    // Returns whether a job that is catching up goes on into the next slice.
    bool onSliceEnd(std::uint32_t stalledRounds) noexcept {
        const std::uint32_t length = stalledRounds + 1;
        if (std::exchange(wasBehind_, false)) {
            roundsLeft_ -= std::min(roundsLeft_, length);
            return roundsLeft_ > 0;
        }
        if (stalledRounds > 0) {
            roundsLeft_ = std::min(4 * length, mostRounds);
        }
        return false;
    }

private:
    static constexpr std::uint32_t mostRounds = 32; // about 20 ms

    std::uint32_t roundsLeft_ = 0;
    bool wasBehind_ = false; // some job was, in this slice
};

} // namespace missive::detail
