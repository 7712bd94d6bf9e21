// Spinner: waits a moment without sleeping, but only while that has been paying.
//
// Waking a sleeping core costs about 18 us, several times a round trip over loopback. Spinning
// saves that when the next event is near and a core is free, and is pure waste otherwise.
//
// Threads: one.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include <missive/api/config.hpp>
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
                // The thread that we wait for may be queued behind us on this very core.
                std::this_thread::yield();
                lastYield = now();
                crowding_ =
                    lastYield - time > idleYield ? crowding_ + 2 : std::max(crowding_ - 1, 0);
                if (lastYield - time > crowdedYield || crowding_ > mostCrowding) {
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

    // There is reason to think that the next wait will be short.
    void expectMore() noexcept { pays_ = pays_ || now() >= crowdedUntil_; }

    Duration lastSleep() const noexcept { return lastSleep_; }

    static void pause(Duration length) noexcept {
        for (const TimePoint end = now() + length; now() < end;) {
            relaxCore();
        }
    }

private:
    static constexpr Duration limit = std::chrono::microseconds(60);
    static constexpr Duration yieldInterval = std::chrono::microseconds(3);
    static constexpr Duration idleYield = std::chrono::microseconds(3); // longer: someone else ran
    static constexpr int mostCrowding = 8;
    static constexpr Duration crowdedYield = std::chrono::microseconds(500);
    static constexpr Duration longestAbstinence = std::chrono::milliseconds(250);

    static TimePoint now() noexcept { return std::chrono::steady_clock::now(); }

    // Others want this core: one took a whole time slice, or several keep taking turns.
    void backOff(TimePoint time) noexcept {
        const bool isRepeat = time - crowdedUntil_ < 4 * abstinence_ + 10 * crowdedYield;
        abstinence_ = isRepeat ? std::min(4 * abstinence_, longestAbstinence) : crowdedYield;
        crowdedUntil_ = time + abstinence_;
        crowding_ = 0;
    }

    bool pays_ = false;
    int crowding_ = 0;
    Duration lastSleep_{};
    Duration abstinence_ = crowdedYield;
    TimePoint crowdedUntil_;
};

} // namespace missive::detail
