// The simulator itself: its clock, its seeds, its waits, its faults and its diagram.
#include <set>
#include <stdexcept>

#include "support/machine.hpp"

namespace simulator_test {
using namespace support;
using namespace support::simulated;

// Two senders race to one receiver.
std::pair<std::vector<int>, std::string> race(std::uint64_t seed) {
    Simulator sim({.seed = seed, .keepsDiagram = true});
    const Machine hub(sim, "hub");
    const Machine left(sim, "left");
    const Machine right(sim, "right");
    const ServiceRef fromLeft = left.refTo(hub);
    const ServiceRef fromRight = right.refTo(hub);
    REQUIRE((answers(fromLeft) && answers(fromRight)));
    for (int number = 0; number < 20; number += 2) {
        fromLeft.send(Note{.number = number});
        fromRight.send(Note{.number = number + 1});
        sim.advance(1ms);
    }
    sim.runUntilQuiet();
    return {hub.numbers, sim.diagram() + hub->peer().toString() + std::to_string(sim.workDone())};
}

TEST_CASE("the same seed gives the same run, and other seeds give other orders") {
    std::set<std::vector<int>> orders;
    for (std::uint64_t seed = 1; seed <= 10; ++seed) {
        const auto run = race(seed);
        CHECK(run == race(seed));
        orders.insert(run.first);
    }
    CHECK(orders.size() > 5);
}

TEST_CASE("a run in which handlers block is repeatable too") {
    const auto run = [] {
        Simulator sim({.latency = 0s});
        SharedScript script;
        const Machine node(sim, "node");
        std::vector<int> woken;
        script.onNote = [&](Actor& actor, const Note& note) {
            actor.delay(1s - sim.now()).get();
            woken.push_back(note.number);
        };
        for (int number = 0; number < 5; ++number) {
            node.spawn(script).send(Note{.number = number});
        }
        sim.advance(2s);
        return woken;
    };
    const std::vector<int> first = run();
    CHECK(first.size() == 5);
    for (int again = 0; again < 8; ++again) {
        CHECK(run() == first);
    }
}

TEST_CASE("warnings are rationed by the simulated clock") {
    Simulator sim;
    Machine node(sim, "node");
    node.onNote = [](Actor& /*actor*/, const Note& /*note*/) { throw std::runtime_error("no"); };
    for (int minute = 0; minute < 30; ++minute) {
        node.own.send(Note{});
        sim.advance(1min);
    }
    CHECK(node.warnings.size() == 30);
}

TEST_CASE("a simulator says how to replay its run") {
    CHECK(mentions(Simulator({.seed = 42}).toString(), "MISSIVE_SEED=42"));
}

TEST_CASE("simulated time passes only when it is told to, and running until quiet leaves timers") {
    Simulator sim;
    Machine node(sim, "node");
    int ticks = 0;
    node.onStart = [&](Actor& actor) { actor.every(1min, [&] { ++ticks; }); };
    sim.runUntilQuiet();
    CHECK(sim.now() < 1ms);
    sim.advance(24h + 1s);
    CHECK(ticks == 24 * 60);
    CHECK_FALSE(sim.runUntil([&] { return ticks > 24 * 60; }, 30s));
    CHECK(sim.runUntil([&] { return ticks > 24 * 60; }, 30s));
}

TEST_CASE("endpoints that keep each other busy do not stop the simulated clock") {
    Simulator sim;
    Machine node(sim, "node");
    node.onNote = [](Actor& actor, const Note& note) { actor.self().send(note); };
    node.own.send(Note{});
    sim.advance(100us);
    CHECK(sim.now() < 1ms);
    node.onNote = nullptr;
}

TEST_CASE("simulated latency and bandwidth set how long an ask takes") {
    Simulator sim;
    const Machine a(sim, "a");
    const Machine b(sim, "b");
    const ServiceRef ref = a.refTo(b);
    REQUIRE(answers(ref));
    sim.setLatency(a, b, 100ms);
    REQUIRE(answers(ref));
    CHECK((sim.now() >= 200ms && sim.now() < 310ms));

    sim.setLatency(a, b, 0ms);
    sim.setBandwidth(a, b, 100 * kib);
    const Duration start = sim.now();
    ref.askSync(Echo{.padding = 200 * kib});
    CHECK((sim.now() - start >= 2s && sim.now() - start < 2200ms));
}

TEST_CASE("simulated handlers may block on each other, whichever began to wait first") {
    for (const std::uint64_t seed : simSeeds(5)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Machine front(sim, "front");
        Machine middle(sim, "middle");
        const Machine back(sim, "back");
        sim.setLatency(middle, back, 1s);
        std::string story;
        middle.onNote = [&](Actor& /*actor*/, const Note& /*note*/) {
            story += middle.refTo(back).askSync(Echo{.text = "first "});
        };
        front.onNote = [&](Actor& /*actor*/, const Note& /*note*/) {
            story += front.refTo(middle).askSync(Echo{.text = "second"});
        };
        middle.own.send(Note{});
        sim.after(1ms, [&] { front.own.send(Note{}); });
        sim.advance(20s);
        CHECK(story == "first second");
    }
}

TEST_CASE("a wait that nothing in the simulation will end is reported") {
    Simulator sim({.patience = 1min});
    Machine a(sim, "a", {.port = port, .sendTimeout = Duration::max(), .mailboxCapacity = 1});
    const Machine b(sim, "b");
    a.timePerNote = Duration::max();
    a.own.send(Note{});
    const RpcError error = errorOf(b.refTo(a).ask(Echo{}, Duration::max()));
    CHECK(error.code() == Errc::WouldDeadlock);
    CHECK(mentions(error.what(), "patience"));
    CHECK_THROWS_AS(sendNotes(a.own, 3), RpcError);
    CHECK_THROWS_AS(b->awaitTermination(), RpcError);
    CHECK_THROWS_AS(sim.runUntil([] { return false; }), RpcError);
}

TEST_CASE("a handler cannot run the simulation that it is part of") {
    Simulator sim;
    Machine node(sim, "node");
    node.onEcho = [&](Actor& /*actor*/, const Echo& /*echo*/) { sim.step(); };
    CHECK(mentions(errorOf(node.own.ask(Echo{})).what(), "only the test"));
}

TEST_CASE("a crashed node handles nothing more, and nobody hears from its onStop") {
    Simulator sim;
    const Machine master(sim, "master");
    Machine worker(sim, "worker");
    const ServiceRef toMaster = worker.refTo(master);
    REQUIRE(answers(toMaster));
    worker.onStop = [&](Actor& /*actor*/) { toMaster.send(Note{.number = 1}); };
    worker.timePerNote = 1h;
    const ServiceRef toWorker = master.refTo(worker);
    sendNotes(toWorker, 3);
    sim.runUntilQuiet();

    worker.crash();
    sim.runUntilQuiet();
    CHECK(worker.numbers == std::vector{0});
    CHECK(worker.deadLetters.empty());
    CHECK(master.numbers == std::vector{-1});
    CHECK(master.events == "+-");
    CHECK(master.lostSends() >= 2);
    CHECK_FALSE(worker.isRunning());
    CHECK_THROWS_AS(worker->peer(), RpcError);
    CHECK(errorOf(toMaster.ask(Echo{})).code() == Errc::EnvStopped);
}

TEST_CASE("a node can crash while one of its handlers is blocked") {
    Simulator sim;
    Machine node(sim, "node");
    node.onNote = [](Actor& actor, const Note& /*note*/) { actor.delay(30min).get(); };
    node.own.send(Note{});
    sim.after(1s, [&] { node.restart(); });
    sim.advance(2s);
    CHECK(sim.now() < 3s);
    CHECK(answers(node.own));
}

TEST_CASE("refs outlive their simulator") {
    ServiceRef ref;
    {
        Simulator sim;
        const Machine a(sim, "a");
        const Machine b(sim, "b");
        REQUIRE(answers(ref = a.refTo(b)));
    }
    CHECK(errorOf(ref.ask(Echo{})).code() == Errc::EnvStopped);
}

TEST_CASE("nodes on one simulated host share its ports") {
    Simulator sim;
    const Machine first(sim, "host");
    CHECK_THROWS_AS(Machine(sim, "host"), RpcError);
    Machine second(sim, "host", {.port = 0});
    const RpcAddress chosen = second->address();
    second.restart();
    CHECK(second->address() == chosen);
    CHECK(answers(second.refAt("localhost")));
}

TEST_CASE("a diagram shows messages by name, and keeps the names of users as text") {
    Simulator sim({.keepsDiagram = true});
    const Machine a(sim, "a", {.name = "a;\n%%{init}"});
    Machine b(sim, "b");
    b.setUp("<b>#1:", b);
    a.refTo(b, "<b>#1:").askSync(Echo{.text = std::string(300 * kib, 'x')});
    a.refTo(b).send(Note{});
    CHECK_FALSE(answers(a.refTo(b, "nobody")));
    sim.partition(a, b);
    CHECK(sim.diagram() == "sequenceDiagram\n"
                           "    participant n1 as a%3b%0a%25%25%7binit%7d\n"
                           "    participant n2 as b\n"
                           "    n1--)n2: connect\n"
                           "    n1->>n2: test.Echo to %3cb%3e%231%3a\n"
                           "    n2-->>n1: reply to test.Echo\n"
                           "    n1-)n2: test.Note to actor\n"
                           "    n1->>n2: an unknown message to nobody\n"
                           "    n2--xn1: an unknown message failed with EndpointNotFound\n"
                           "    Note over n1,n2: partition\n");
}

} // namespace simulator_test
