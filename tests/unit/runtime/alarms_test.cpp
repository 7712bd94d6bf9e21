// Alarms, on a clock that the test moves: who rings first when more are due than can be rung.
#include <functional>
#include <vector>

#include <doctest/doctest.h>

#include <missive/detail/runtime/alarms.hpp>

namespace alarms_test {

using namespace missive;
using namespace std::chrono_literals;

struct ManualDriver final : detail::Driver {
    TimePoint now() const noexcept override { return time; }
    void start(detail::Action /*tick*/) override {}
    void tickAt(TimePoint /*time*/) noexcept override {}
    bool isRunningHere() const noexcept override { return false; }
    void block(detail::Promise& /*promise*/) override {}
    void schedule(detail::Job& /*job*/, detail::When /*when*/) noexcept override {}

    TimePoint time = TimePoint() + 1s;
};

struct TestAlarm final : detail::Alarm {
    void ring(bool cancelled) noexcept override {
        if (!cancelled) {
            onRing();
        }
    }
    bool isAsk() const noexcept override { return false; }

    std::function<void()> onRing;
};

// Each of the flood takes a microsecond to ring.
struct Flood {
    // Returns how long the other alarm takes to ring.
    Duration timeUntilOtherRings() {
        bool hasRung = false;
        other.onRing = [&] { hasRung = true; };
        const TimePoint start = driver.time;
        for (; !hasRung && driver.time < start + 1s; driver.time += 1us) {
            alarms.tick();
        }
        alarms.close();
        return driver.time - start;
    }

    ManualDriver driver;
    std::vector<TestAlarm> flood{10'000};
    TestAlarm other;
    detail::Alarms alarms{driver};
};

TEST_CASE_FIXTURE(Flood, "timers that keep falling due do not starve a timeout") {
    for (TestAlarm& timer : flood) {
        timer.onRing = [&] { alarms.armAt(timer, (driver.time += 1us) + 1ms); };
        alarms.armAt(timer, driver.time + 1ms);
    }
    alarms.armTimeout(other, 50ms);
    CHECK(timeUntilOtherRings() < 70ms);
}

TEST_CASE_FIXTURE(Flood, "a timer that is due as it is armed passes a flood of timeouts") {
    for (TestAlarm& timeout : flood) {
        timeout.onRing = [&] { driver.time += 1us; };
        alarms.armTimeout(timeout, 5ms);
    }
    driver.time += 6ms;
    const TimePoint due = driver.time;
    alarms.tick();
    alarms.armAt(other, due);
    CHECK(timeUntilOtherRings() < 3ms);
}

} // namespace alarms_test
