// Link: the way between two simulated hosts, with its latency, bandwidth and partition.
//
// Nothing crosses a partition. What it stopped arrives once it heals, as TCP would resend it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ratio>
#include <utility>
#include <vector>

#include <missive/testing/scheduler.hpp>

namespace missive::detail::sim {

// One direction of it.
class Link {
public:
    Link(Scheduler& scheduler, Duration delay) : latency(delay), scheduler_(scheduler) {}

    // Calls `arrive` no earlier than `notBefore`, and returns when that is due.
    TimePoint carry(std::size_t size, TimePoint notBefore, Work arrive) {
        freeAt_ = std::max(freeAt_, scheduler_.now());
        if (bytesPerSecond > 0) {
            freeAt_ += Duration(size * std::nano::den / bytesPerSecond);
        }
        const Duration jitter(scheduler_.random.below(static_cast<std::uint64_t>(latency.count())));
        const TimePoint due = std::max(notBefore, freeAt_ + latency + jitter / 2);
        scheduler_.at(due, Scheduler::Kind::Traffic, [this, arrive = std::move(arrive)] {
            isCut_ ? stopped_.push_back(arrive) : arrive();
        });
        return due;
    }

    void cut() noexcept { isCut_ = true; }
    void heal() {
        isCut_ = false;
        for (const Work& arrive : std::exchange(stopped_, {})) {
            arrive();
        }
    }

    Duration latency;
    std::uint64_t bytesPerSecond = 0; // no limit

private:
    Scheduler& scheduler_;
    TimePoint freeAt_;
    bool isCut_ = false;
    std::vector<Work> stopped_;
};

} // namespace missive::detail::sim
