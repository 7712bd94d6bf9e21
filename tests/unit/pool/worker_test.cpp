// Worker: which job runs next, and which may be stolen.
#include <missive/detail/pool/worker.hpp>

#include <doctest/doctest.h>

#include "jobs.hpp"

namespace pool_test {

using namespace missive;
using namespace missive::detail;
using namespace std::chrono_literals;

struct TwoWorkers : Jobs {
    void runJobsOf(Duration length) {
        TimePoint now;
        for (int runs = 0; runs < 200; ++runs) {
            worker.startTimer([&] { return now; });
            worker.run(job('x'));
            worker.stopTimer([&] { return now += length; });
        }
        worker.startTimer([&] { return now; });
    }

    char steal(const std::function<void()>& meanwhile = [] {}) {
        return nameOf(thief.stealFrom(worker, [&](const RunQueue& /*queue*/) { meanwhile(); }));
    }

    Worker worker;
    Worker thief;
};

TEST_CASE_FIXTURE(TwoWorkers, "the job woken last runs first, and the others in order") {
    worker.add(job('W'), When::LaterHere);
    worker.add(job('a'), When::Next);
    worker.add(job('b'), When::Later);
    worker.add(job('c'), When::Next);
    CHECK(namesOf(worker.takeAll()) == "cWba");
}

TEST_CASE_FIXTURE(TwoWorkers, "jobs that keep waking each other go behind all others in the end") {
    NamedJob& ping = job('p');
    ping.body = [&] { worker.add(ping, When::Next); };
    worker.add(job('a'), When::Later);
    worker.add(job('b'), When::Later);
    worker.run(ping);
    std::uint32_t runs = 1;
    for (; !worker.isSliceOver(); ++runs) {
        worker.run(*worker.take());
    }
    CHECK(runs == Worker::jobsPerSlice);
    worker.startSlice(list("cd"));
    CHECK(namesOf(worker.takeAll()) == "abcdp");
}

TEST_CASE_FIXTURE(TwoWorkers, "jobs that a stall has taken away come back ahead of newer ones") {
    worker.add(job('a'), When::Later);
    worker.add(job('b'), When::Next);
    const JobList taken = worker.relieve();
    worker.add(job('c'), When::Later);
    worker.add(job('d'), When::Next);
    worker.startSlice(taken);
    CHECK(namesOf(worker.takeAll()) == "abcd");
}

TEST_CASE_FIXTURE(TwoWorkers, "a job that is behind gets further slices only after a long job") {
    NamedJob& sink = job('s');
    sink.isFull = true;
    sink.body = [&] { worker.add(sink, When::Later); };
    // Each is stalled at one round, and so takes two.
    const auto runSlowly = [&](Job& slow) {
        worker.run(slow);
        worker.askToYield();
        worker.askToYield();
        worker.startSlice({});
    };
    const auto slicesOfSink = [&] {
        worker.add(job('a'), When::Later);
        int slices = 0;
        for (Job* next = &sink; next == &sink; next = worker.take(), ++slices) {
            runSlowly(sink);
        }
        CHECK(namesOf(worker.takeAll()) == "s");
        return slices;
    };
    CHECK(slicesOfSink() == 1);
    runSlowly(job('l'));
    CHECK(slicesOfSink() == 4);
    CHECK(slicesOfSink() == 1);
}

TEST_CASE_FIXTURE(TwoWorkers, "a round ends the slice, and a worker that ignores it is stalled") {
    worker.run(job('a'));
    CHECK(!worker.isSliceOver());
    CHECK(worker.askToYield() == 0);
    CHECK(worker.isSliceOver());
    CHECK(worker.askToYield() == 1);
    CHECK(worker.askToYield() == 2);
    worker.startSlice({});
    CHECK(worker.askToYield() == 0);
}

TEST_CASE_FIXTURE(TwoWorkers, "short jobs wake nobody, and are stolen once for each offer") {
    runJobsOf(50ns);
    for (const char name : {'a', 'b', 'c', 'd', 'e'}) {
        CHECK(!worker.add(job(name), When::Next));
    }
    CHECK(steal() == '-');
    CHECK(worker.offerWork());
    CHECK(steal() == 'a');
    CHECK(steal() == '-');
    CHECK(namesOf(thief.takeAll()) == "b");
    CHECK(namesOf(worker.takeAll()) == "ecd");
}

TEST_CASE_FIXTURE(TwoWorkers, "short jobs are offered less often while thieves keep running dry") {
    const auto rounds = [&](int count, bool isThiefIdle) {
        std::string offers;
        while (count-- > 0) {
            worker.add(job('a'), When::Later);
            offers += worker.offerWork() ? 'o' : '.';
            if (isThiefIdle) {
                steal();
            }
        }
        return offers;
    };
    runJobsOf(50ns);
    CHECK(rounds(16, true) == "oo.....o.......o");
    SUBCASE("until one stays busy") {
        CHECK(rounds(10, false) == ".......ooo");
        CHECK(rounds(4, true) == "ooo.");
    }
    SUBCASE("or the worker has caught up") {
        worker.takeAll();
        CHECK(!worker.offerWork());
        CHECK(rounds(3, true) == "oo.");
    }
    SUBCASE("or the jobs have grown long") {
        runJobsOf(5us);
        CHECK(rounds(4, true) == "oooo");
    }
}

TEST_CASE_FIXTURE(TwoWorkers, "a worker offers neither its writes nor a short next job") {
    runJobsOf(50ns);
    worker.add(job('W'), When::LaterHere);
    worker.add(job('a'), When::Next);
    CHECK(!worker.offerWork());
    runJobsOf(5us);
    CHECK(worker.offerWork());
}

TEST_CASE_FIXTURE(TwoWorkers, "the next job is stolen only from behind a handler that goes on") {
    runJobsOf(5us);
    CHECK(!worker.add(job('a'), When::Next));
    CHECK(steal([&] { worker.run(job('x')); }) == '-');
    CHECK(steal() == 'a');
}

TEST_CASE_FIXTURE(TwoWorkers,
                  "a thief that waits for the next job takes what is queued meanwhile") {
    runJobsOf(5us);
    worker.add(job('a'), When::Next);
    CHECK(steal([&] { worker.add(job('b'), When::Next); }) == 'a');
    CHECK(nameOf(worker.take()) == 'b');
}

TEST_CASE_FIXTURE(TwoWorkers, "a long handler wakes a helper for others, but not for itself") {
    runJobsOf(400us);
    NamedJob& self = job('s');
    worker.run(self);
    CHECK(!worker.add(self, When::Later));
    CHECK(nameOf(worker.take()) == 's');
    CHECK(worker.add(job('a'), When::Next));
}

} // namespace pool_test
