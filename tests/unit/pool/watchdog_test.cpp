// Watchdog and IdleWorkers: who sleeps, polls and is woken, and what a round does about a stall.
//
// The test makes each round itself, and acts for the workers. Their threads only block.
#include <missive/detail/pool/watchdog.hpp>

#include <thread>

#include <doctest/doctest.h>

#include "jobs.hpp"
#include "support/waiting.hpp"

namespace pool_test {

using namespace missive::detail;
using enum WorkerState;

struct CountingPoller final : Poller {
    bool poll() noexcept override {
        ++polls;
        return false;
    }
    void wait() noexcept override { whileWaiting(); }
    void interrupt() noexcept override { ++interrupts; }

    std::function<void()> whileWaiting;
    int polls = 0;
    int interrupts = 0;
};

// Two workers, and room for one spare.
struct Rounds : Jobs {
    Rounds() {
        const auto tick = [this] {
            workers.startWantedWorkers();
            ticked.raise();
        };
        thread.start("watchdog", tick, [] {});
    }
    Rounds(const Rounds&) = delete;
    Rounds& operator=(const Rounds&) = delete;
    ~Rounds() {
        finished.raise();
        thread.stop();
        threads.join();
    }

    void round() { Watchdog(workers, queue, token, waiting).makeRound(); }

    // Lets the threads that have been asked for start. The first tick may have been under way.
    std::size_t countWorkers() {
        for (int ticks = 0; ticks < 2; ++ticks) {
            const std::size_t before = ticked.count();
            thread.tickAt(WatchdogThread::atOnce);
            ticked.await(before + 1);
        }
        std::size_t count = 0;
        for (const Worker* each = workers.newest(); each != nullptr; each = each->older()) {
            ++count;
        }
        started.await(count);
        return count;
    }

    Worker& startWorker() {
        workers.callForHelp();
        countWorkers();
        return *workers.newest();
    }

    // To the watchdog, a thread that it cannot probe is computing.
    Worker& startComputingWorker() {
        Worker& worker = startWorker();
        worker.probe.detach();
        return worker;
    }

    support::Signal ticked;
    support::Signal started;
    support::Signal finished;
    std::shared_ptr<CountingPoller> poller = std::make_shared<CountingPoller>();
    ThreadGroup threads;
    WatchdogThread thread{threads};
    WaitingHandlers waiting{3};
    SharedQueue queue{waiting.limits()};
    PollToken token;
    IdleWorkers workers{{"worker", 2, 3,
                         [this](Worker& /*worker*/) {
                             started.raise();
                             finished.await();
                         }},
                        queue,
                        token,
                        thread};
};

TEST_CASE_FIXTURE(Rounds, "a call for help starts a worker, unless one spins or all are active") {
    REQUIRE(queue.tryBeginSpinning());
    workers.callForHelp();
    CHECK(countWorkers() == 0);
    queue.endSpinning();
    for (const std::size_t expected : {1U, 2U, 2U}) {
        workers.callForHelp();
        CHECK(countWorkers() == expected);
    }
}

TEST_CASE_FIXTURE(Rounds, "a job from outside waits for a worker in short jobs, but not for long") {
    Worker& worker = startComputingWorker();
    const auto stoppedClock = [] { return missive::TimePoint(); };
    while (worker.hasLongJobs()) {
        worker.startTimer(stoppedClock);
        worker.run(job('x'));
        worker.stopTimer(stoppedClock);
    }
    workers.callUnlessOneIsNear();
    CHECK(countWorkers() == 1);
    SUBCASE("a round finds the job") {
        queue.push(job('a'));
        round();
    }
    SUBCASE("the worker is known to be stalled") {
        round();
        round();
        workers.callUnlessOneIsNear();
    }
    SUBCASE("the worker waits for a reply") {
        workers.setState(worker, Waiting);
        workers.callUnlessOneIsNear();
    }
    CHECK(countWorkers() == 2);
}

TEST_CASE_FIXTURE(Rounds, "a worker does not fall asleep while a job is queued") {
    Worker& worker = startWorker();
    queue.push(job('a'));
    CHECK(workers.sleep(worker));
    CHECK(worker.state() == Active);
}

TEST_CASE_FIXTURE(Rounds, "the first idle worker polls, and is interrupted only as a last resort") {
    Worker& first = startWorker();
    Worker& second = startWorker();
    token.attach(poller);
    poller->whileWaiting = [&] {
        CHECK(first.state() == Polling);
        std::thread sleeper([&] { workers.sleep(second); });
        support::eventually([&] { return second.state() == Asleep; });
        CHECK(workers.wakeOne());
        sleeper.join();
        CHECK(poller->interrupts == 0);
        CHECK(workers.wakeOne());
    };
    CHECK(workers.sleep(first));
    CHECK(poller->interrupts == 1);
    CHECK(token.isFree());
}

TEST_CASE_FIXTURE(Rounds,
                  "a second worker is called for the network only if the first neglects it") {
    Worker& worker = startComputingWorker();
    token.attach(poller);
    token.poll(1);
    round();
    CHECK(countWorkers() == 1);
    worker.startSlice({});
    round();
    CHECK(countWorkers() == 2);
}

TEST_CASE_FIXTURE(Rounds, "a stalled worker loses its jobs, but gets no spare while it computes") {
    Worker& stalled = startComputingWorker();
    startComputingWorker();
    stalled.add(job('a'), When::Later);
    round();
    CHECK(queue.seemsEmpty());
    round();
    CHECK(stalled.length() == 0);
    CHECK(countWorkers() == 2);
    CHECK(namesOf(queue.takeAll()) == "a");
}

TEST_CASE_FIXTURE(Rounds, "a spare stands in for a blocked worker once there is a job for it") {
    const Worker& blocked = startWorker();
    startComputingWorker();
    support::eventually([&] {
        round();
        return blocked.state() == Blocked;
    });
    CHECK(countWorkers() == 2);
    queue.push(job('a'));
    round();
    CHECK(countWorkers() == 3);
}

TEST_CASE_FIXTURE(Rounds, "when all workers are stalled the watchdog does the I/O, and only that") {
    startComputingWorker();
    startComputingWorker();
    token.attach(poller);
    std::string ran;
    for (const char name : {'a', 'W'}) {
        NamedJob& queued = job(name);
        queued.body = [&ran, name] { ran += name; };
        queue.push(queued);
    }
    round();
    CHECK((ran.empty() && poller->polls == 0));
    round();
    CHECK((ran == "W" && poller->polls == 1));
}

} // namespace pool_test
