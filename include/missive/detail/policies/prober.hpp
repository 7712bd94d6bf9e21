// Probe: a note to a full destination that it holds somebody up. back_pressure.hpp says what
// becomes of it. Prober: sends them, for one destination.
//
// A circle may close at any time after a hold has begun, so a probe is repeated at growing
// intervals.
//
// Threads: any. Ownership: a member of a HoldQueue, whose destination a pending timer keeps alive.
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
    // Probes after a millisecond, and again for about a second while the destination stays full.
    void start(Destination& destination, Target& sender) {
        sender_ = sender.asSource();
        if (!isJustStarted_ && !isJustStarted_.exchange(true)) {
            repeat(Ptr(&destination), sender, std::chrono::milliseconds(1), ++series_);
        }
    }

private:
    [[gnu::noinline]] void repeat(const Ptr<Destination>& destination, Target& clock,
                                  Duration pause, std::uint32_t series) {
        delayFor(clock, pause)->whenSettled([this, destination, pause, series](const Promise& due) {
            if (series != series_) {
                return;
            }
            isJustStarted_ = false;
            if (const double fill = destination->fill(); !due.error() && fill > roomyFill) {
                destination->probe({sender_, fill});
                if (pause < std::chrono::milliseconds(500)) {
                    repeat(destination, due.target(), 2 * pause, series);
                }
            }
        });
    }

    Relaxed<SourceId> sender_;               // the latest
    std::atomic<std::uint32_t> series_{0};   // a new one ends the one before
    std::atomic<bool> isJustStarted_{false}; // the first probe is still to come
};

} // namespace missive::detail
