// Connections that hang, fall silent, break and come back.
#include <list>
#include <set>

#include "support/machine.hpp"

namespace simulated_reconnection_test {
using namespace support;
using namespace support::simulated;

TEST_CASE("a new connection replaces a half-open one, and the peer ends up connected") {
    for (const std::uint64_t seed : simSeeds(10)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        const Machine master(sim, "master");
        const Machine worker(sim, "worker", {});
        const ServiceRef ref = worker.refTo(master);
        ref.send(Meet{worker.own});
        sim.advance(1s);
        sim.breakOneSide(worker, master);
        sim.runUntilQuiet();
        CHECK(answers(ref));
        sim.advance(2min);
        CHECK(master.events == "+-+");
        CHECK(worker.events == "+!-+");
        CHECK(master->metrics().connections == 1);
        CHECK(answers(master.met.at(0)));
    }
}

TEST_CASE("a watch that a redial ends is followed by a disconnect, a connect, and new messages") {
    for (const std::uint64_t seed : simSeeds(10)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Machine master(sim, "master");
        const Machine worker(sim, "worker", {});
        master.onNetwork = [&](const std::string& event, const Peer&) { master.diary.add(event); };
        master.onMeet = [](Actor& self, const ServiceRef& subscriber) {
            self.write("subscribed");
            self.watch(subscriber, [&self](const RpcError& why) {
                self.write(std::string(errcName(why.code())));
            });
        };
        const ServiceRef ref = worker.refTo(master);
        ref.send(Meet{worker.own});
        sim.advance(1s);
        sim.breakOneSide(worker, master);
        sim.runUntilQuiet();
        ref.send(Meet{worker.own});
        sim.advance(2min);
        CHECK(master.diary.text() ==
              "connected, subscribed, ConnectionLost, disconnected, connected, subscribed");
    }
}

TEST_CASE("a subscriber can tell that it was dropped, though its publisher dials it again first") {
    Simulator sim;
    const Machine publisher(sim, "publisher");
    const Machine subscriber(sim, "subscriber");
    REQUIRE(answers(subscriber.refTo(publisher)));
    sim.breakOneSide(publisher, subscriber);
    sim.runUntilQuiet();
    REQUIRE(answers(publisher.refTo(subscriber)));
    CHECK(subscriber.events == "+-+");
}

TEST_CASE("one ref works before its peer starts and after it restarts, and replays nothing") {
    Simulator sim;
    const Machine worker(sim, "worker", {});
    const ServiceRef ref = worker.refAt("master");
    const RpcError early = errorOf(ref.ask(Echo{.number = 1}));
    CHECK(early.code() == Errc::Unreachable);
    CHECK_FALSE(early.mayHaveRun());

    Machine master(sim, "master");
    ref.askSync(Echo{.number = 2});
    const Peer first = ref.peer();
    master.pause();
    const auto pending = ref.ask(Echo{.number = 3});
    sim.runUntilQuiet();
    master.restart();
    CHECK(errorOf(pending).code() == Errc::ConnectionLost);

    ref.askSync(Echo{.number = 4});
    CHECK(master.numbers == std::vector{2, 4});
    CHECK(ref.peer() != first);
    CHECK(worker.peers == std::vector{first, first, master->peer()});
}

TEST_CASE("a silent peer is disconnected once after heartbeatTimeout, and asks may have run") {
    Simulator sim;
    const Machine a(sim, "a");
    const Machine b(sim, "b");
    const ServiceRef ref = a.refTo(b);
    REQUIRE(answers(ref));
    sim.partition(a, b);
    ref.send(Note{});
    const RpcError error = errorOf(ref.ask(Echo{}));
    CHECK(error.code() == Errc::ConnectionLost);
    CHECK(error.mayHaveRun());
    CHECK(mentions(error.what(), "heartbeatTimeout"));
    CHECK((sim.now() >= 30s && sim.now() < 36s));
    sim.advance(5min);
    CHECK(a.events == "+!-");
    CHECK(b.events == "+!-");
    REQUIRE(a.lostSends() == 1);
    CHECK(a.deadLetters.first().reason.mayHaveRun());
}

TEST_CASE("a partition shorter than heartbeatTimeout loses nothing") {
    Simulator sim;
    const Machine a(sim, "a");
    const Machine b(sim, "b");
    const ServiceRef ref = a.refTo(b);
    ref.askSync(Echo{.number = 0});
    sim.partition(a, b);
    sim.after(20s, [&] { sim.heal(a, b); });
    ref.send(Note{.number = 1});
    ref.askSync(Echo{.number = 2});
    sim.advance(2min);
    CHECK(b.numbers == upTo(3));
    CHECK(a.events == "+");
}

TEST_CASE("a connect that never completes holds up nobody else, and ends at connectTimeout") {
    Simulator sim;
    const Machine client(sim, "client", {.threads = 1, .connectTimeout = 7s});
    const Machine dark(sim, "dark");
    const Machine healthy(sim, "healthy");
    sim.partition(client, dark);
    client.refTo(dark).send(Note{});
    const auto pending = client.refTo(dark).ask(Echo{});
    CHECK(sim.now() == 0s);
    CHECK(answers(client.refTo(healthy)));
    CHECK(sim.now() < 10ms);

    const RpcError error = errorOf(pending);
    CHECK(error.code() == Errc::Unreachable);
    CHECK_FALSE(error.mayHaveRun());
    CHECK(mentions(error.what(), "connectTimeout"));
    CHECK((sim.now() >= 7s && sim.now() < 8s));
    REQUIRE(client.lostSends() == 1);
    CHECK_FALSE(client.deadLetters.first().reason.mayHaveRun());
}

TEST_CASE("an ask that expires or is aborted unsent is discarded, and one that was sent may run") {
    Simulator sim;
    const Machine a(sim, "a");
    const Machine b(sim, "b");
    const ServiceRef ref = a.refTo(b);
    sim.partition(a, b);
    ref.send(Note{.number = 0});
    const auto aborted = ref.ask(Echo{.number = 8});
    const RpcError unsent = errorOf(ref.ask(Echo{.number = 9}, 1s));
    CHECK(unsent.code() == Errc::Timeout);
    CHECK_FALSE(unsent.mayHaveRun());
    CHECK(sim.now() >= 1s);
    aborted.abort();
    CHECK_FALSE(errorOf(aborted).mayHaveRun());
    sim.heal(a, b);
    ref.askSync(Echo{.number = 1});

    sim.partition(a, b);
    CHECK(errorOf(ref.ask(Echo{.number = 2}, 1s)).mayHaveRun());
    sim.heal(a, b);
    ref.askSync(Echo{.number = 3});
    CHECK(b.numbers == upTo(4));
}

std::vector<Duration> pausesBetweenDials(std::uint64_t seed) {
    Simulator sim({.seed = seed, .latency = 0s});
    const Machine client(sim, "client", {.maxReconnectDelay = 2s});
    const ServiceRef ref = client.refAt("nowhere");
    std::vector<Duration> pauses;
    while (pauses.size() < 30) {
        const Duration start = sim.now();
        CHECK(errorOf(ref.ask(Echo{})).code() == Errc::Unreachable);
        pauses.push_back(sim.now() - start);
    }
    return pauses;
}

TEST_CASE("the pause before a redial grows, is capped, and is jittered") {
    const std::vector<Duration> pauses = pausesBetweenDials(1);
    CHECK(pauses[0] < 1ms);
    CHECK(pauses[1] < 11ms);
    CHECK(std::ranges::max(pauses) < 2001ms);
    const std::set<Duration> capped(pauses.begin() + 10, pauses.end());
    CHECK(*capped.begin() >= 1s);
    CHECK(*capped.rbegin() - *capped.begin() > 300ms);
    CHECK(pauses != pausesBetweenDials(2));
}

TEST_CASE("a redial follows a host name to its new host") {
    Simulator sim;
    const Machine client(sim, "client", {});
    Machine old(sim, "old");
    const Machine fresh(sim, "fresh");
    sim.alias("service", old);
    const ServiceRef ref = client.refAt("service");
    REQUIRE(answers(ref));
    old.crash();
    sim.alias("service", fresh);
    sim.runUntilQuiet();
    CHECK(answers(ref));
    CHECK(ref.peer() == fresh->peer());
}

TEST_CASE("stuck handshakes stay within maxHandshakes, and cannot keep an honest peer out") {
    Simulator sim;
    const Machine server(sim, "server", {.port = port, .maxHandshakes = 2});
    std::list<Machine> stuck;
    for (const char* host : {"s1", "s2", "s3", "s4", "s5"}) {
        stuck.emplace_back(sim, host).stopReading();
        stuck.back().refTo(server).send(Note{});
    }
    sim.runUntilQuiet();
    CHECK(server->metrics().connections == 2);
    const Machine honest(sim, "honest");
    CHECK(answers(honest.refTo(server)));
    CHECK(sim.now() < 5s);
    CHECK(mentions(server.warnings.text(), "maxHandshakes"));
    sim.advance(30s);
    CHECK(server->metrics().connections == 1);
    CHECK(server.events == "+");
}

TEST_CASE("a crowd of honest peers gets through a small maxHandshakes") {
    Simulator sim;
    const Machine server(sim, "server", {.port = port, .maxHandshakes = 1});
    std::list<Machine> crowd;
    while (crowd.size() < 10) {
        crowd.emplace_back(sim, "client", RpcEnvConfig()).refTo(server).send(Note{});
    }
    sim.advance(1s);
    CHECK(server.numbers.size() == 10);
}

TEST_CASE("maxConnections turns away dials in and out by name, until one closes") {
    Simulator sim;
    const Machine server(sim, "server", {.port = port, .maxConnections = 1});
    Machine first(sim, "first");
    const Machine second(sim, "second");
    REQUIRE(answers(first.refTo(server)));
    CHECK(mentions(errorOf(second.refTo(server).ask(Echo{})).what(), "maxConnections (1)"));
    CHECK(errorOf(server.refTo(second).ask(Echo{})).code() == Errc::Overloaded);
    first.crash();
    sim.runUntilQuiet();
    CHECK(answers(second.refTo(server)));
}

TEST_CASE("peers that arrive together do not exceed maxConnections") {
    Simulator sim;
    const Machine server(sim, "server", {.port = port, .maxConnections = 2});
    std::list<Machine> crowd;
    while (crowd.size() < 8) {
        crowd.emplace_back(sim, "client", RpcEnvConfig()).refTo(server).send(Note{});
    }
    sim.advance(1s);
    CHECK(server->metrics().connections == 2);
}

TEST_CASE("a process that was paused does not blame its peers, and recovers") {
    Simulator sim;
    Machine sleeper(sim, "sleeper");
    const Machine strict(sim, "strict");
    const Machine patient(sim, "patient", {.port = port, .heartbeatTimeout = 1h});
    const ServiceRef toStrict = sleeper.refTo(strict);
    const ServiceRef toPatient = sleeper.refTo(patient);
    REQUIRE((answers(toStrict) && answers(toPatient)));
    sleeper.pause();
    sim.advance(10min);
    CHECK(strict.events == "+!-");
    sleeper.resume();
    sim.advance(1s);
    CHECK((answers(toStrict) && answers(toPatient)));
    sim.advance(2min);
    CHECK(patient.events == "+");
    CHECK(sleeper.events == "++-+");
}

TEST_CASE("a peer with long heartbeats is not dropped by one with short ones") {
    Simulator sim;
    const Machine eager(sim, "eager", {.heartbeatTimeout = 1s});
    const Machine lazy(sim, "lazy",
                       {.port = port, .heartbeatInterval = 1h, .heartbeatTimeout = 5h});
    REQUIRE(answers(eager.refTo(lazy)));
    sim.advance(20s);
    CHECK(eager.events == "+");
}

TEST_CASE("idle endpoints and a connection cause no work but heartbeats") {
    const auto workOfAMinute = [](int endpoints, bool isConnected) {
        Simulator sim;
        Machine server(sim, "server");
        const Machine client(sim, "client");
        for (int count = 0; count < endpoints; ++count) {
            server.spawn(server);
        }
        REQUIRE((!isConnected || answers(client.refTo(server))));
        sim.advance(3min);
        const std::uint64_t before = sim.workDone();
        sim.advance(1min);
        return sim.workDone() - before;
    };
    constexpr std::uint64_t beats = std::uint64_t{2} * 12;
    CHECK(workOfAMinute(1000, false) == 0);
    CHECK(workOfAMinute(1000, true) < 15 * beats);
}

} // namespace simulated_reconnection_test
