// What a crash keeps from running, and how a test hears of exceptions that nobody caught.
#include "support/machine.hpp"

#include <memory>
#include <stdexcept>

#include "support/foreign.hpp"

namespace crash_test {

using namespace support;
using namespace support::simulated;

struct Store;
struct Job {
    std::function<Task<>(Store&)> run;
};

// Writes to the disk whenever any of its code runs.
struct Store : RpcEndpoint<Protocol<Job>> {
    explicit Store(std::shared_ptr<std::string> medium) : disk(std::move(medium)) {}

    void onStart() const { *disk += "start "; }
    void onStop() const { *disk += "stop "; }
    void onError(const std::exception_ptr& /*error*/) const { *disk += "error "; }
    Task<> receive(const Job& job) { return job.run(*this); }

    std::shared_ptr<std::string> disk;
};

TEST_CASE("after a crash no hook, handler or callback runs, and everything is freed") {
    const auto disk = std::make_shared<std::string>();
    Job job;
    SUBCASE("with nothing under way") {
        job.run = [](Store&) -> Task<> { co_return; };
    }
    SUBCASE("with a callback pending") {
        job.run = [disk](Store& store) -> Task<> {
            store.delay(1h).then([disk](const Result<void>&) { *disk += "then "; });
            co_return;
        };
    }
    SUBCASE("with a handler suspended") {
        job.run = [disk](Store& store) -> Task<> {
            co_await store.delay(1h).asResult();
            *disk += "resumed ";
        };
    }
    SUBCASE("with a handler blocked") {
        job.run = [disk](Store& store) -> Task<> {
            store.delay(30min).result();
            *disk += "unblocked ";
            co_return;
        };
    }
    for (int variant = 0; variant < 4; ++variant) {
        CAPTURE(variant);
        Simulator sim;
        SimNode node(sim, "node");
        const long users = disk.use_count();
        (variant % 2 == 0 ? node->spawn<Store>(Restart{}, disk)
                          : node->spawn<Store>(Concurrent{}, disk))
            .send(job);
        if (variant >= 2) {
            sim.after(500ms, [&] { node->shutdown(); });
        }
        sim.after(variant >= 2 ? 500ms + 1us : 1s, [&] {
            disk->clear();
            node.crash();
        });
        sim.advance(2s);
        CHECK(*disk == "");
        CHECK(disk.use_count() == users);
    }
}

TEST_CASE("an endpoint that is waiting to restart does not start after a crash") {
    const auto disk = std::make_shared<std::string>();
    Simulator sim;
    SimNode node(sim, "node");
    node->spawn<Store>(Restart{.minBackoff = 1h, .maxBackoff = 1h}, disk)
        .send(Job{[](Store& /*store*/) -> Task<> { throw std::runtime_error("boom"); }});
    sim.advance(1s);
    node.crash();
    sim.advance(2h);
    CHECK(*disk == "start error stop ");
}

TEST_CASE("a crash at any step keeps the rest from running") {
    for (int steps = 0; steps < 8; ++steps) {
        CAPTURE(steps);
        const auto disk = std::make_shared<std::string>();
        Simulator sim;
        Machine node(sim, "node");
        const Job job{[](Store& store) -> Task<> {
            *store.disk += "job ";
            co_return;
        }};
        node->spawn<Store>(Concurrent{}, disk).send(job);
        node.own.ask(Echo{}).then([disk](const Result<std::string>&) { *disk += "then "; });
        for (int step = 0; step < steps; ++step) {
            sim.step();
        }
        disk->clear();
        node.crash();
        sim.runUntilQuiet();
        CHECK(*disk == "");
    }
}

TEST_CASE("a handler that awaits another library is not resumed after a crash") {
    const auto disk = std::make_shared<std::string>();
    const support::Parking parking;
    Simulator sim;
    SimNode node(sim, "node");
    node->spawn<Store>(disk).send(Job{[&](Store& /*store*/) -> Task<> {
        co_await parking;
        *disk += "resumed ";
    }});
    sim.runUntilQuiet();
    node.crash();
    parking.parked.first().resume();
    CHECK(*disk == "start ");
    CHECK(disk.use_count() == 1);
}

TEST_CASE("onUncaught hears of every exception that no onError has taken") {
    std::vector<std::string> lines;
    const auto fail = [](auto&&...) { throw std::runtime_error("boom"); };
    {
        Simulator sim({.onUncaught = [&](const std::string& line, const std::exception_ptr& error) {
            CHECK_THROWS_AS(std::rethrow_exception(error), std::runtime_error);
            lines.push_back(line);
        }});
        Machine node(sim, "node");
        node.onNote = [&](Actor& actor, const Note& /*note*/) { actor.after(1s, fail); };
        sendNotes(node.own, 20);
        sim.advance(2s);
        REQUIRE(lines.size() == 20);
        CHECK(lines.back() == "[node] missive://actor@node:7077 threw: boom");

        node.own.ask(Echo{}).then(fail);
        node->spawn<Store>(std::make_shared<std::string>()).send(Job{[](Store&) -> Task<> {
            throw std::runtime_error("for onError");
        }});
        sim.runUntilQuiet();
        CHECK(lines.size() == 21);
        node.onStop = fail;
    }
    CHECK(lines.size() == 22);
}

} // namespace crash_test
