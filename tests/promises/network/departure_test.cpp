// Last words: what arrives, and what is reported, when an endpoint or an env goes.
#include "support/machine.hpp"

namespace simulated_departure_test {
using namespace support;
using namespace support::simulated;

TEST_CASE("what onStop sends arrives before the disconnect, through a small window too") {
    for (const std::uint64_t seed : simSeeds(6)) {
        Simulator sim({.seed = seed, .socketBytes = 512});
        INFO(sim);
        Machine master(sim, "master",
                       {.port = port, .mailboxCapacity = seed % 2 == 0 ? 16U : 999U});
        Machine worker(sim, "worker", {});
        master.onNote = [&](Actor&, const Note&) { CHECK(master.events == "+"); };
        worker.onStop = [to = worker.refTo(master)](Actor& /*actor*/) { sendNotes(to, 300); };
        worker->shutdown();
        worker->awaitTermination();
        sim.runUntilQuiet();
        CHECK(sim.now() < 1s);
        CHECK(master.numbers == upTo(300));
        CHECK(master.events == "+-");
        CHECK(worker.deadLetters.empty());
    }
}

TEST_CASE("a shutdown that a deaf peer holds up ends at its deadline, and reports every send") {
    Simulator sim;
    Machine master(sim, "master");
    Machine worker(sim, "worker", {.shutdownTimeout = 3s});
    const ServiceRef ref = worker.refTo(master);
    REQUIRE(answers(ref));
    master.stopReading();
    worker.onStop = [&](Actor& /*actor*/) { sendNotes(ref, 1000, kib); };
    worker->shutdown();
    worker->awaitTermination();
    CHECK((sim.now() >= 3s && sim.now() < 3100ms));
    REQUIRE(worker.lostSends() == 1000);
    CHECK(mentions(worker.deadLetters.first().reason.what(), "shutdownTimeout"));
}

TEST_CASE("envs that shut down together finish at once, and account for every send") {
    for (const std::uint64_t seed : simSeeds(40)) {
        Simulator sim({.seed = seed, .latency = 5us});
        INFO(sim);
        Machine a(sim, "a", {.port = port, .mailboxCapacity = 4});
        Machine b(sim, "b", {.port = port, .mailboxCapacity = 4});
        a.onStop = [to = a.refTo(b)](Actor& /*actor*/) { sendNotes(to, 10); };
        b.onStop = [to = b.refTo(a)](Actor& /*actor*/) { sendNotes(to, 10); };
        if (seed % 2 == 0) {
            a.refTo(b).send(Meet{});
            sim.runUntilQuiet();
        }
        a->shutdown();
        sim.advance(std::chrono::microseconds(sim.random(100)));
        b->shutdown();
        CHECK(sim.runUntil([&] { return !a.isRunning() && !b.isRunning(); }, 1s));
        CHECK(a.numbers.size() + b.numbers.size() + a.lostSends() + b.lostSends() >= 20);
    }
}

TEST_CASE("a watch fires after the last message of a remote endpoint that stops") {
    for (const std::uint64_t seed : simSeeds(30)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Machine master(sim, "master", {.port = port, .mailboxCapacity = 1 + seed % 4});
        Machine worker(sim, "worker");
        std::vector<std::size_t> handledAtEachEnd;
        master.timePerNote = seed % 2 == 0 ? 1ms : 0ms;
        master.onStart = [&](Actor& actor) {
            const ServiceRef ref = master.refTo(worker);
            actor.watch(ref, [&](const RpcError& /*reason*/) {
                handledAtEachEnd.push_back(master.numbers.size());
            });
            ref.send(Meet{actor.self()});
        };
        worker.onMeet = [&](Actor& actor, const ServiceRef& boss) {
            sendNotes(boss, 8, seed % 5 == 0 ? 100 * kib : 0);
            seed % 3 == 0 ? actor.env().shutdown() : actor.stop();
        };
        sim.advance(1s);
        CHECK(handledAtEachEnd == std::vector<std::size_t>{8});
    }
}

TEST_CASE("a watch gives its reason: not found, stopped, or connection lost") {
    Simulator sim;
    Machine watcher(sim, "watcher");
    SharedScript bystander;
    Machine watched(sim, "watched");
    watched.setUp("bystander", bystander);
    std::vector<Errc> reasons;
    watcher.onStart = [&](Actor& actor) {
        for (const char* name : {"nobody", "actor", "bystander"}) {
            actor.watch(watcher.refTo(watched, name),
                        [&](const RpcError& reason) { reasons.push_back(reason.code()); });
        }
    };
    sim.advance(1s);
    watched->stop(watched.own);
    sim.advance(1s);
    watched.crash();
    sim.advance(1min);
    CHECK(reasons ==
          std::vector{Errc::EndpointNotFound, Errc::EndpointStopped, Errc::ConnectionLost});
}

} // namespace simulated_departure_test
