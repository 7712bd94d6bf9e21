// What peers can make an env hold is bounded, for each and for all, in the simulator.
#include <list>
#include <utility>

#include "support/machine.hpp"

namespace bounds_test {
using namespace support;
using namespace support::simulated;

constexpr std::size_t perPeer = 2 * mib;
constexpr std::size_t forAll = 8 * mib;
constexpr std::size_t largest = 600 * kib;
const std::string onePeersLimit = "maxBytesPerPeer (2097152)";
const std::string allPeersLimit = "maxBytesForAllPeers (8388608)";
const RpcEnvConfig bounded{.port = port,
                           .sendTimeout = 1min,
                           .maxMessageBytes = largest,
                           .maxBytesPerPeer = perPeer,
                           .maxBytesForAllPeers = forAll};

// A server with small bounds, whose slow endpoints stay in their first note for ten minutes.
struct Site {
    Site() {
        slow.timePerNote = 10min;
        slow.onNote = [](Actor& /*actor*/, const Note& /*note*/) {};
        server.setUp("slow", slow);
        REQUIRE(answers(modest.refTo(server)));
    }

    Machine& addClient() {
        return clients.emplace_back(sim, "client" + std::to_string(clients.size()),
                                    RpcEnvConfig{.askTimeout = 1h, .shutdownTimeout = 1s});
    }

    // Sets up that many more slow endpoints, and sends notes to each.
    void fillEndpoints(const Machine& client, int endpoints, int notes, std::size_t size) {
        for (int number = 0; number < endpoints; ++number) {
            const std::string name = "slow" + std::to_string(named++);
            server.setUp(name, slow);
            sendNotes(client.refTo(server, name), notes, size);
        }
    }

    std::size_t bytesRead() const {
        std::size_t bytes = 0;
        for (const PeerMetrics& peer : server->metrics().peers) {
            bytes += peer.bytesReceived;
        }
        return bytes;
    }
    bool answersModestPeer() const {
        return static_cast<bool>(modest.refTo(server).ask(Echo{}, 100ms).result());
    }
    bool hasDropped() const { return mentions(server.warnings.text(), "dropped the connection"); }

    void speedUp() {
        slow.timePerNote = {};
        sim.advance(11min);
    }

    Simulator sim;
    SharedScript slow;
    Machine server{sim, "server", bounded};
    Machine modest{sim, "modest"};
    std::list<Machine> clients;
    int named = 0;
};

TEST_CASE_FIXTURE(Site, "deferred replies that a peer does not read fail with Overloaded") {
    Machine& deaf = addClient();
    std::vector<Future<std::string>> asks;
    while (asks.size() < 100) {
        asks.push_back(deaf.refTo(server).ask(Query{}));
    }
    sim.advance(1s);
    deaf.stopReading();
    for (const auto& context : server.unanswered.await(asks.size())) {
        context->reply(std::string(128 * kib, 'x'));
    }
    CHECK(answersModestPeer());

    deaf.resumeReading();
    std::size_t kept = 0;
    for (const auto& ask : asks) {
        if (const Result<std::string> reply = ask.result()) {
            kept += reply->size();
        } else {
            CHECK(reply.error().code() == Errc::Overloaded);
            CHECK(reply.error().mayHaveRun());
            CHECK(mentions(reply.error().what(), onePeersLimit));
        }
    }
    CHECK((kept > perPeer / 2 && kept < perPeer + mib)); // the link holds some too
    CHECK(answers(deaf.refTo(server)));
}

TEST_CASE("large replies that wait for their callbacks hold back the endpoint that makes them") {
    Simulator sim;
    SharedScript store;
    Machine front(sim, "front", {.mailboxBytes = mib});
    const ServiceRef toStore = front.spawn(store);
    std::size_t taken = 0;
    front.timePerNote = 500ms; // no callback runs meanwhile
    front.onNote = [&](Actor& /*actor*/, const Note& /*note*/) {
        for (int count = 0; count < 100; ++count) {
            toStore.ask(Echo{.padding = mib / 8}).then([&](const Result<std::string>& reply) {
                taken += reply ? 1 : 0;
            });
        }
    };
    front.own.send(Note{});
    sim.advance(400ms);
    CHECK(store.numbers.size() <= 9);
    sim.advance(200ms);
    CHECK(taken == 100);
    CHECK(front.own.trySend(Meet{}));
}

TEST_CASE("an endpoint that is full of replies still gets the one that it awaits") {
    Simulator sim;
    SharedScript store;
    const Machine node(sim, "node", {.mailboxBytes = mib});
    const ServiceRef toStore = node.spawn(store);
    const Coroutine askMuch = [&](Actor& /*actor*/) -> Task<> {
        for (int count = 0; count < 100; ++count) {
            toStore.ask(Echo{.padding = mib / 8}).then([](const Result<std::string>& /*reply*/) {});
        }
        co_await toStore.ask<Echo>();
    };
    CHECK(start(node->spawn<Actor>(), askMuch).result());
    CHECK(sim.now() < 1s);
}

TEST_CASE_FIXTURE(Site, "peers that never read share one bound, and are dropped in the end") {
    std::vector<Future<std::string>> asks;
    while (clients.size() < 16) {
        Machine& deaf = addClient();
        for (int count = 0; count < 8; ++count) {
            asks.push_back(deaf.refTo(server).ask(Query{}));
        }
        sim.advance(100ms);
        deaf.stopReading();
    }
    for (const auto& context : server.unanswered.await(asks.size())) {
        context->reply(std::string(200 * kib, 'x'));
    }
    CHECK(answersModestPeer());
    clients.back().resumeReading();
    CHECK(mentions(errorOf(asks.back()).what(), allPeersLimit));

    sim.advance(2min);
    CHECK(modest.refTo(server).askSync(Echo{.padding = 500 * kib}).size() == 500 * kib);
}

TEST_CASE_FIXTURE(Site, "what peers leave behind counts, until it has been handled") {
    constexpr std::size_t size = 50 * kib;
    std::size_t lost = 0;
    std::string lastError;
    for (int turn = 0; turn < 300; ++turn) {
        Machine& client = addClient();
        sendNotes(client.refTo(server, "slow"), 1, size);
        client->shutdown();
        sim.advance(100ms);
        lost += client.lostSends();
        lastError = client.deadLetters.empty() ? "" : client.deadLetters.first().reason.what();
        clients.clear();
    }
    const std::size_t accepted = acceptedBy("slow", server->metrics());
    CHECK(accepted + lost == 300);
    CHECK((accepted * size > forAll * 3 / 4 && accepted * size <= forAll));
    CHECK(mentions(lastError, allPeersLimit));
    CHECK(answersModestPeer());

    speedUp();
    CHECK(slow.numbers.size() == accepted);
    CHECK(addClient().refTo(server).askSync(Echo{.padding = 500 * kib}).size() == 500 * kib);
}

TEST_CASE_FIXTURE(Site,
                  "a peer that fills many endpoints is slowed, and still reaches the others") {
    const Machine& wide = addClient();
    fillEndpoints(wide, 200, 16, 2 * kib);
    sim.advance(5min);
    CHECK(bytesRead() < perPeer);

    // One frame at a time, but with no wait for credit in between.
    const Duration start = sim.now();
    sendNotes(wide.refTo(server), 50);
    CHECK(answers(wide.refTo(server)));
    CHECK(sim.now() - start < 500ms);

    speedUp();
    CHECK(slow.numbers.size() == 200 * 16);
    CHECK(server.warnings.empty());
}

TEST_CASE_FIXTURE(Site, "the more peers flood, the sooner each is slowed, and none is cut off") {
    while (clients.size() < 12) {
        sendNotes(addClient().refTo(server, "slow"), 150, 8 * kib);
        sim.advance(100ms);
    }
    sim.advance(5min);
    CHECK(bytesRead() < forAll);
    for (const Machine& client : clients) {
        CHECK(answers(client.refTo(server)));
    }
    speedUp();
    CHECK(slow.numbers.size() == 12 * 150);
    CHECK(server.warnings.empty());
}

TEST_CASE_FIXTURE(Site, "a peer past its bound is not read, and only a lack of progress drops it") {
    SUBCASE("its handlers end, though later than heartbeatTimeout") {
        slow.timePerNote = 50s;
    }
    SUBCASE("they do not") {}
    const bool makesProgress = slow.timePerNote < 1min;

    // Each note is the first on its channel, which no window stops. Its handler then keeps it.
    const Machine& wide = addClient();
    fillEndpoints(wide, 100, 1, 60 * kib);
    sim.advance(45s);
    CHECK(bytesRead() < perPeer + 256 * kib);
    CHECK(mentions(server.warnings.text(), onePeersLimit));
    CHECK(answersModestPeer());
    CHECK_FALSE(hasDropped());

    sim.advance(3min);
    CHECK(hasDropped() != makesProgress);
    CHECK(mentions(server.warnings.text(), "(sendTimeout)") != makesProgress);
    CHECK((slow.numbers.size() == 100) == makesProgress);
    CHECK(slow.numbers.size() + wide.lostSends() >= 100);
}

TEST_CASE("whatever backlog a peer claims, it presses no more than its bound on down a pipeline") {
    constexpr std::size_t size = 20 * kib;
    Simulator sim;
    SharedScript slow;
    slow.timePerNote = 1h;
    RpcEnvConfig narrow = bounded;
    narrow.mailboxBytes = 128 * kib;
    Machine server(sim, "server", narrow);
    server.onNote = [to = server.setUp("next", slow)](Actor&, const Note& note) { to.send(note); };
    Machine client(sim, "client", {.shutdownTimeout = 1s});
    REQUIRE(answers(client.refTo(server))); // so that it knows the narrow window
    client.onNote = [&](Actor&, const Note&) { sendNotes(client.refTo(server), 400, size); };
    client.own.send(Note{});
    sim.advance(5s);
    CHECK(acceptedBy("next", server->metrics()) * size < perPeer + perPeer / 8);
}

TEST_CASE_FIXTURE(Site, "a peer that dies while it is not read is noticed") {
    Machine& wide = addClient();
    fillEndpoints(wide, 100, 1, 60 * kib);
    sim.advance(1s);
    wide.crash();
    sim.advance(15s);
    CHECK(server->metrics().connections == 1);
}

TEST_CASE_FIXTURE(Site, "large messages whose halves fill the env are all finished") {
    slow.timePerNote = {};
    while (clients.size() < 24) {
        const Machine& client = addClient();
        sim.setBandwidth(client, server, mib);
        sendNotes(client.refTo(server, "slow"), 1, 500 * kib);
    }
    CHECK(sim.runUntil([&] { return slow.numbers.size() == 24; }, 20s));
    CHECK(mentions(server.warnings.text(), allPeersLimit));
}

TEST_CASE_FIXTURE(Site, "a full env still reads the large replies that its handlers wait for") {
    while (clients.size() < 16) {
        sendNotes(addClient().refTo(server, "slow"), 1, 500 * kib);
    }
    sim.advance(1s);
    REQUIRE(mentions(server.warnings.text(), allPeersLimit));
    CHECK(server.refTo(modest).askSync(Echo{.padding = 200 * kib}, 1s).size() == 200 * kib);
}

TEST_CASE("two envs whose replies to each other reach their bounds both read on") {
    Simulator sim;
    const Machine a(sim, "a", bounded);
    const Machine b(sim, "b", bounded);
    std::vector<Future<std::string>> asks;
    while (asks.size() < 400) {
        asks.push_back(a.refTo(b).ask(Query{}));
        asks.push_back(b.refTo(a).ask(Query{}));
    }
    sim.advance(1s);
    for (const Machine* each : {&a, &b}) {
        for (const auto& context : each->unanswered.await(200)) {
            context->reply(std::string(70 * kib, 'x'));
        }
    }
    for (const auto& ask : asks) {
        const Result<std::string> reply = ask.result();
        CHECK((reply || reply.error().code() == Errc::Overloaded));
    }
    CHECK(sim.now() < 2s);
}

TEST_CASE_FIXTURE(Site, "a circle drains although stuck endpoints have used up its connection") {
    Machine& client = addClient();
    fillEndpoints(client, 40, 16, 2 * kib);
    client.refTo(server).send(Meet{client.own});
    sim.advance(1s);

    constexpr unsigned depth = 7;
    const auto doubling = [](const ServiceRef& to) {
        return [to](Actor& /*actor*/, const Note& note) {
            for (int copy = 0; copy < 2 && std::cmp_less(note.number, depth); ++copy) {
                to.send(Note{.text = std::string(500 * kib, 'x'), .number = note.number + 1});
            }
        };
    };
    client.onNote = doubling(client.refTo(server));
    server.onNote = doubling(server.met.at(0));
    const auto handled = [&] { return client.numbers.size() + server.numbers.size(); };
    const std::size_t expected = handled() + (2U << depth) - 1;
    client.own.send(Note{.number = 0});
    CHECK(sim.runUntil([&] { return handled() == expected; }, 5s));
}

} // namespace bounds_test
