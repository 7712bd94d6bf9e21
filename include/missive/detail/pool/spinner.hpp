// Spinner: waits a moment without sleeping, but only while that has been paying.
//
// Waking a sleeping core costs about 18 us, several times a round trip over loopback. Spinning
// saves that when the next event is near and a core is free, and is pure waste otherwise. Without
// it a remote ask takes four times as long; always spinning doubles the CPU time of light traffic.
//
// Threads: one.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <thread>

#include <missive/api/time.hpp>
#include <missive/detail/base/backoff.hpp>
#include <missive/detail/base/processor.hpp>

namespace missive::detail {

class Spinner {
public:
    bool pays() const noexcept { return pays_; }

    // Calls `found` until it returns true or the moment is over.
    template <class Found>
    bool spin(const Found& found) {
        TimePoint start;
        TimePoint lastYield;
        for (unsigned round = 1;; ++round) {
            if (found()) {
                return true;
            }
            relaxCore();
            if (round % 8 != 0) {
                continue;
            }
            const TimePoint time = now();
            if (round == 8) {
                start = lastYield = time;
            } else if (time - start > limit) {
                return pays_ = false;
            } else if (time - lastYield > yieldInterval) {
                // The thread that we wait for may be queued behind us on this very core. Eight
                // processes on two cores make four times as many asks for this.
                std::this_thread::yield();
                lastYield = now();
                if (isCrowded(lastYield - time)) {
                    backOff(lastYield);
                    return pays_ = false;
                }
            }
        }
    }

    // Runs `sleep`, and learns from how long it took whether spinning would have done.
    template <class Sleep>
    void sleep(const Sleep& sleep) {
        const TimePoint start = now();
        sleep();
        const TimePoint end = now();
        lastSleep_ = end - start;
        pays_ = lastSleep_ < 2 * limit && end >= crowdedUntil_;
    }

    // There is reason to think that the next wait will be short. Without this a worker that the
    // watchdog has woken goes back to sleep, and rounds of two 5 us jobs lose a fifth of their
    // speed.
    void expectMore() noexcept { pays_ = pays_ || now() >= crowdedUntil_; }

    Duration lastSleep() const noexcept { return lastSleep_; }

    template <std::predicate IsOver>
    static void pause(Duration length, const IsOver& isOver) noexcept {
        for (const TimePoint end = now() + length; now() < end && !isOver();) {
            relaxCore();
        }
    }

private:
    static constexpr Duration limit = std::chrono::microseconds(60);
    static constexpr Duration yieldInterval = std::chrono::microseconds(3);
    static constexpr Duration idleYield = std::chrono::microseconds(3); // longer: someone else ran
    static constexpr Duration timeSlice = std::chrono::microseconds(500);
    static constexpr int mostCrowding = 8;

    static TimePoint now() noexcept { return std::chrono::steady_clock::now(); }

    // Whether others want this core. One may take a whole time slice: beside two busy processes,
    // spinning on halves the rate of asks. Or several may keep taking short turns: among eight
    // processes that ask, it costs a third.
    bool isCrowded(Duration yieldTime) noexcept {
        crowding_ = yieldTime > idleYield ? crowding_ + 2 : std::max(crowding_ - 1, 0);
        return yieldTime > timeSlice || crowding_ > mostCrowding;
    }

    // No spinning for a while, and for longer if the core was crowded only just now.
    [[gnu::noinline]] void backOff(TimePoint time) noexcept {
        if (time - crowdedUntil_ > 4 * lastPause_ + 10 * timeSlice) {
            pauses_.reset();
        }
        lastPause_ = pauses_.next();
        crowdedUntil_ = time + lastPause_;
        crowding_ = 0;
    }

    bool pays_ = false;
    int crowding_ = 0;
    Duration lastSleep_{};
    Backoff pauses_{4 * timeSlice, std::chrono::milliseconds(250)};
    Duration lastPause_{};
    TimePoint crowdedUntil_;
};

} // namespace missive::detail
