// WaitLimits: when new jobs are held back for the sake of waiting handlers.
#include <missive/detail/pool/wait_limits.hpp>

#include <doctest/doctest.h>

namespace wait_limits_test {

using missive::detail::WaitLimits;

struct OfTenThreads {
    void wait(int threads) {
        for (; threads > 0; --threads) {
            REQUIRE(limits.tryBeginWait());
        }
    }
    void pass(std::uint32_t rounds) {
        for (; rounds > 0; --rounds) {
            limits.countRound();
        }
    }

    WaitLimits limits{10};
};

TEST_CASE_FIXTURE(OfTenThreads, "waiters hold back the backlog, then the network, and then fail") {
    wait(9);
    pass(2 * WaitLimits::roundsOfPatience);
    CHECK(!limits.holdsBacklog());
    wait(1);
    CHECK((limits.holdsBacklog() && !limits.holdsNetwork()));
    wait(10);
    CHECK(limits.holdsNetwork());
    wait(140);
    CHECK(!limits.tryBeginWait());
    for (int ended = 0; ended < 151; ++ended) {
        limits.endWait();
    }
    CHECK((!limits.holdsBacklog() && !limits.holdsNetwork()));
}

TEST_CASE_FIXTURE(OfTenThreads, "a backlog held for long is let through until a wait ends") {
    wait(30);
    pass(WaitLimits::roundsOfPatience - 1);
    CHECK(limits.holdsBacklog());
    pass(1);
    CHECK((!limits.holdsBacklog() && !limits.holdsNetwork()));
    limits.endWait();
    CHECK(!limits.holdsBacklog()); // it has not had a whole round yet
    pass(1000);
    CHECK(!limits.holdsBacklog());
    limits.endWait();
    CHECK(limits.holdsBacklog());
    CHECK(!limits.holdsNetwork()); // the waiters that were let in may need it
}

} // namespace wait_limits_test
