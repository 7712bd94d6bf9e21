// Probe: a note to a full destination that it holds somebody up. back_pressure.hpp says what
// becomes of it. Prober: sends them, for one destination.
//
// A circle may close at any time after a hold has begun, so a probe is repeated at growing
// intervals. One series serves all who wait, or a crowd of senders would spend its time on timers.
//
// Threads: any. Ownership: a member of its destination, which a pending timer keeps alive.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

struct Probe {
    // Endpoints that await each other would pass a probe round for ever.
    static constexpr std::uint32_t fullBudget = 1U << 16U;
    static constexpr std::uint32_t costOfAHop = 64;

    SourceId sender;                   // the endpoint or peer that it comes from
    double fill;                       // of the destination that it was first sent to
    std::uint32_t budget = fullBudget; // less, once it has been passed on
    std::uint64_t origin = 0;          // set by peers of release 0.1.0, and only passed on

    bool isPassedOn() const noexcept { return budget < fullBudget; }
};

class Prober {
public:
    // Probes after a millisecond, and again for about a second while the target stays full.
    void start(Target& target, SourceId sender) {
        sender_ = sender;
        if (!isJustStarted_.exchange(true)) {
            repeat(target, std::chrono::milliseconds(1), ++series_);
        }
    }

private:
    void repeat(Target& target, Duration pause, std::uint32_t series) {
        delayFor(target, pause)->whenSettled([this, pause, series](const Promise& due) {
            if (series != series_) {
                return;
            }
            isJustStarted_ = false;
            if (const double fill = due.target().fill(); !due.error() && fill > roomyFill) {
                due.target().probe({sender_, fill});
                if (pause < std::chrono::milliseconds(500)) {
                    repeat(due.target(), 2 * pause, series);
                }
            }
        });
    }

    Relaxed<SourceId> sender_;               // the latest
    std::atomic<std::uint32_t> series_{0};   // a new one ends the one before
    std::atomic<bool> isJustStarted_{false}; // the first probe is still to come
};

} // namespace missive::detail
