// JobTimer: when jobs are long enough to move.
#include <missive/detail/pool/job_timer.hpp>

#include <doctest/doctest.h>

namespace job_timer_test {

using namespace missive;
using namespace std::chrono_literals;

struct Timed {
    void run(int runs, std::uint32_t jobsPerRun, Duration each) {
        const auto clock = [this] {
            ++readings;
            return now;
        };
        for (; runs > 0; --runs) {
            timer.start(clock, jobCount);
            jobCount += jobsPerRun;
            now += jobsPerRun * each;
            timer.stop(clock, jobCount);
            now += 1s;
        }
    }

    detail::JobTimer timer;
    TimePoint now;
    std::uint32_t jobCount = 0xffff'ff00; // about to wrap
    int readings = 0;
};

TEST_CASE_FIXTURE(Timed, "jobs are shared until they prove short") {
    CHECK(timer.isWorthWaking(1));
    CHECK(!timer.isWorthWaking(0));
    run(2, 256, 50ns);
    CHECK(!timer.isWorthStealing());
    CHECK(!timer.isWorthWaking(1'000'000));
}

TEST_CASE_FIXTURE(Timed, "a sleeper is woken when the wait would be longer than the waking") {
    run(100, 10, 20us);
    CHECK(timer.isWorthStealing());
    CHECK(!timer.isWorthWaking(3));
    CHECK(timer.isWorthWaking(5));
}

TEST_CASE_FIXTURE(Timed, "short jobs are seldom timed, yet long ones are soon noticed") {
    run(2, 256, 50ns);
    readings = 0;
    run(70, 1, 50ns);
    CHECK(readings == 20);
    run(10, 1, 400us);
    CHECK(timer.isWorthWaking(1));
}

} // namespace job_timer_test
