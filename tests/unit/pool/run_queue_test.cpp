// RunQueue keeps its order, whatever is taken out of it.
#include <missive/detail/pool/run_queue.hpp>

#include <doctest/doctest.h>

#include "jobs.hpp"

namespace pool_test {

using namespace missive::detail;

TEST_CASE_FIXTURE(Jobs, "a run queue gives its older half to a thief, rounded up") {
    RunQueue queue;
    queue.append(list("abcde"));
    CHECK(namesOf(queue.takeHalf()) == "abc");
    CHECK(namesOf(queue.takeHalf()) == "d");
    CHECK(namesOf(queue.takeHalf()) == "e");
    CHECK(queue.takeHalf().size() == 0);
    CHECK(queue.isEmpty());
}

TEST_CASE_FIXTURE(Jobs, "a run queue gives up its I/O jobs and keeps the rest in order") {
    RunQueue queue;
    queue.append(list("AbCdE"));
    CHECK(nameOf(queue.pop()) == 'A');
    CHECK(namesOf(queue.takeIo()) == "CE");
    CHECK(queue.takeIo().size() == 0);
    queue.push(job('f'));
    CHECK(queue.size() == 3);
    CHECK(namesOf(queue.takeAll()) == "bdf");
}

} // namespace pool_test
