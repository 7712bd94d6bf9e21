// SharedQueue: its two lanes.
#include <missive/detail/pool/shared_queue.hpp>

#include <doctest/doctest.h>

#include "jobs.hpp"

namespace pool_test {

using namespace missive::detail;

struct Lanes : Jobs {
    std::string popAll() {
        return drain([&] { return queue.pop(); });
    }

    WaitLimits limits{1};
    SharedQueue queue{limits};
};

TEST_CASE_FIXTURE(Lanes, "awaited jobs and I/O pass the backlog, but do not starve it") {
    queue.append(list("abWc"));
    queue.pushAwaited(job('x'));
    queue.push(job('V'));
    queue.pushAwaited(job('y'));
    queue.pushAwaited(job('z'));
    CHECK(popAll() == "WaxbVcyz");
}

TEST_CASE_FIXTURE(Lanes, "while the backlog is held, only what is promoted leaves it") {
    queue.append(list("abWcd"));
    REQUIRE(limits.tryBeginWait());
    queue.promote([](const Job& job) { return nameOf(&job) == 'c'; });
    CHECK(popAll() == "Wc");
    CHECK((!queue.hasWork() && !queue.seemsToHaveWork() && !queue.seemsEmpty()));
    CHECK(queue.takeAll().size() == 0);
    limits.endWait();
    CHECK(queue.hasWork());
    CHECK(namesOf(queue.takeAll()) == "abd");
}

} // namespace pool_test
