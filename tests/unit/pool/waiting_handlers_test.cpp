// WaitingHandlers: the jobs that are waited for pass a backlog that is held.
#include <missive/detail/pool/waiting_handlers.hpp>

#include <doctest/doctest.h>

#include "jobs.hpp"

namespace pool_test {

using namespace missive::detail;

TEST_CASE_FIXTURE(Jobs, "a job leaves a held backlog while any handler waits for it") {
    WaitingHandlers waiting(1);
    SharedQueue queue(waiting.limits());
    NamedJob& store = job('s');
    const auto whatRunsOf = [&](JobList jobs) {
        jobs.push(store);
        queue.append(jobs);
        waiting.promoteTargets(queue);
        return namesOf(queue.takeAll());
    };
    REQUIRE((waiting.tryAdd(&store) && waiting.tryAdd(this) && waiting.tryAdd(&store)));
    CHECK(whatRunsOf(list("ab")) == "s");
    waiting.remove(&store);
    CHECK(whatRunsOf(list("c")) == "s");
    waiting.remove(&store);
    CHECK(whatRunsOf(list("d")).empty());
    waiting.remove(this);
    CHECK(namesOf(queue.takeAll()) == "abcds");
}

} // namespace pool_test
