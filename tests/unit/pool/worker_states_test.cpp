// WorkerStates: who is woken, and when a thread starts.
#include <missive/detail/pool/worker_states.hpp>

#include <doctest/doctest.h>

namespace worker_states_test {

using namespace missive::detail;
using enum WorkerState;

bool findsNobody(const WorkerStates& states) {
    return states.chooseWakeup().worker == nullptr && !states.chooseWakeup().needsNewThread;
}

TEST_CASE("the last worker to sleep is woken first, and the one in the poller last") {
    WorkerStates states(3, 8);
    Worker& first = states.activateNew();
    Worker& second = states.activateNew();
    Worker& polling = states.activateNew();
    states.set(first, Asleep);
    states.set(second, Asleep);
    states.set(polling, Polling);
    for (Worker* const expected : {&second, &first, &polling}) {
        CHECK(states.chooseWakeup().worker == expected);
        states.set(*expected, Active);
    }
    CHECK(!states.isAnyPolling());
    CHECK(findsNobody(states));
}

TEST_CASE("a thread is started before the poller is interrupted, while there is room for both") {
    WorkerStates states(2, 8);
    Worker& polling = states.activateNew();
    states.set(polling, Polling);
    CHECK(states.chooseWakeup().needsNewThread);
    states.activateNew();
    CHECK(states.chooseWakeup().worker == &polling);
}

TEST_CASE("a spare starts for each worker that blocks, up to maxThreads, or that waits") {
    WorkerStates states(1, 3);
    for (const WorkerState away : {Blocked, Waiting, Blocked, Waiting, Blocked}) {
        CHECK(states.chooseWakeup().needsNewThread);
        Worker& worker = states.activateNew();
        CHECK(findsNobody(states));
        states.set(worker, away);
    }
    CHECK(states.hasSpares());
    CHECK(findsNobody(states));
}

TEST_CASE("a worker that comes back is one too many, and a retired one is used again") {
    WorkerStates states(1, 3);
    Worker& worker = states.activateNew();
    states.set(worker, Waiting);
    Worker& spare = states.activateNew();
    states.set(worker, Active);
    CHECK(states.hasTooManyActive());
    states.set(spare, Asleep);
    CHECK(!states.hasTooManyActive());
    states.set(spare, Retired);
    CHECK(!states.hasSpares());
    states.set(worker, Blocked);
    CHECK(states.chooseWakeup().needsNewThread);
    CHECK(&states.activateNew() == &spare);
}

} // namespace worker_states_test
