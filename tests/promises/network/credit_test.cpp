// Back-pressure across the network: credit, peers that do not read, and large messages.
#include <list>

#include "support/machine.hpp"

namespace simulated_credit_test {
using namespace support;
using namespace support::simulated;

TEST_CASE("a peer that stops reading holds a window of messages, and slows nobody else") {
    Simulator sim;
    const Machine sender(sim, "sender", {.sendTimeout = 2s});
    Machine deaf(sim, "deaf", {.port = port, .mailboxBytes = mib});
    const Machine healthy(sim, "healthy");
    const ServiceRef ref = sender.refTo(deaf);
    ref.askSync(Echo{.number = 0});
    deaf.stopReading();

    int sent = 1;
    for (int offered = 0; offered < 200; ++offered) {
        sent += ref.trySend(Note{.text = std::string(64 * kib, 'x'), .number = sent}) ? 1 : 0;
        REQUIRE(answers(sender.refTo(healthy)));
    }
    CHECK(sent <= 18);
    CHECK(sim.now() < 100ms);
    CHECK_THROWS_WITH_AS(ref.send(Note{}), doctest::Contains("sendTimeout"), RpcError);

    sim.after(1s, [&] { deaf.resumeReading(); });
    ref.send(Note{.number = sent++});
    sim.runUntilQuiet();
    CHECK(deaf.numbers == upTo(sent));
    CHECK(sender.deadLetters.empty());
}

TEST_CASE("a peer that does not read its replies has its requests paused, in order, alone") {
    for (const std::uint64_t seed : simSeeds(3)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Machine server(sim, "server", {.port = port, .mailboxBytes = mib});
        Machine greedy(sim, "greedy");
        const Machine modest(sim, "modest");
        const ServiceRef ref = greedy.refTo(server);
        ref.askSync(Echo{.number = 0});
        greedy.stopReading();
        std::vector<Future<std::string>> asks;
        for (int number = 1; number < 100; ++number) {
            number % 3 == 0 ? ref.send(Note{.number = number})
                            : asks.push_back(ref.ask(Echo{.number = number, .padding = 200 * kib}));
        }
        sim.advance(1s);
        CHECK(server.numbers.size() < 20);
        CHECK(answers(modest.refTo(server)));
        CHECK(answers(server.own));

        greedy.resumeReading();
        for (const auto& ask : asks) {
            CHECK(ask.get().size() == 200 * kib);
        }
        sim.runUntilQuiet();
        std::erase(server.numbers, -1);
        CHECK(server.numbers == upTo(100));
    }
}

TEST_CASE("two envs that ask each other for large replies both finish") {
    Simulator sim;
    const Machine a(sim, "a", {.port = port, .mailboxCapacity = 4, .mailboxBytes = kib});
    const Machine b(sim, "b", {.port = port, .mailboxCapacity = 4, .mailboxBytes = kib});
    std::vector<Future<std::string>> asks;
    asks.reserve(20);
    for (int number = 0; number < 20; ++number) {
        asks.push_back((number % 2 == 0 ? a.refTo(b) : b.refTo(a))
                           .ask(Echo{.number = number, .padding = mib}));
    }
    for (const auto& ask : asks) {
        CHECK(ask.get().size() == mib);
    }
}

TEST_CASE("a large message on a slow link holds up neither small asks nor heartbeats") {
    Simulator sim;
    const Machine sender(sim, "sender", {.heartbeatTimeout = 3s});
    SharedScript store;
    const Machine receiver(sim, "receiver", {.port = port, .heartbeatTimeout = 3s});
    receiver.setUp("store", store);
    sim.setBandwidth(sender, receiver, 2 * mib);

    std::string cargo;
    for (int block = 0; cargo.size() < 16 * mib; ++block) {
        cargo += std::to_string(block) + std::string(1000, 'x');
    }
    bool isIntact = false;
    store.onNote = [&](Actor& /*actor*/, const Note& note) { isIntact = note.text == cargo; };
    sender.refTo(receiver, "store").send(Note{.text = cargo, .number = 0});
    const ServiceRef other = sender.refTo(receiver);
    while (store.numbers.empty()) {
        other.askSync(Echo{}, 500ms);
        sim.advance(100ms);
    }
    CHECK(isIntact);
    CHECK((sim.now() > 8s && sim.now() < 9s));
    CHECK(sender.events == "+");
}

TEST_CASE("a slow endpoint holds up no other endpoint on its connection") {
    Simulator sim;
    SharedScript slow;
    slow.timePerNote = 1h;
    const Machine server(sim, "server", {.port = port, .mailboxCapacity = 4});
    const Machine client(sim, "client");
    server.setUp("slow", slow);
    REQUIRE(answers(client.refTo(server)));
    const ServiceRef ref = client.refTo(server, "slow");
    while (ref.trySend(Note{})) {
        sim.advance(100ms);
    }
    sim.advance(2min);
    CHECK(answers(client.refTo(server)));
    CHECK(client.events == "+");
}

TEST_CASE("a pipeline of relays across envs holds a few windows, however slow its end") {
    constexpr std::size_t window = 8;
    const RpcEnvConfig config{.port = port, .mailboxCapacity = window};
    for (const std::uint64_t seed : simSeeds(3)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Machine sink(sim, "sink", config);
        Machine second(sim, "second", config);
        Machine first(sim, "first", config);
        const Machine source(sim, "source", config);
        sink.timePerNote = 50ms;
        second.onNote = [to = second.refTo(sink)](Actor&, const Note& note) { to.send(note); };
        first.onNote = [to = first.refTo(second)](Actor&, const Note& note) { to.send(note); };

        const ServiceRef ref = source.refTo(first);
        std::size_t mostUnderWay = 0;
        for (int number = 0; number < 200; ++number) {
            ref.send(Note{.number = number});
            mostUnderWay =
                std::max(mostUnderWay, static_cast<std::size_t>(number) - sink.numbers.size());
        }
        sim.advance(10s);
        CHECK(mostUnderWay <= 3 * (window + 1));
        CHECK(sink.numbers == upTo(200));
    }
}

TEST_CASE("endpoints that flood each other in a circle of envs drain") {
    constexpr int depth = 7;
    for (const std::uint64_t seed : simSeeds(12)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        const std::size_t size = 2 + seed % 3;
        std::list<Machine> ring;
        while (ring.size() < size) {
            ring.emplace_back(sim, "host" + std::to_string(ring.size()),
                              RpcEnvConfig{.port = port, .mailboxCapacity = 1 + seed % 4});
        }
        int handled = 0;
        const Machine* next = &ring.front();
        for (auto each = ring.rbegin(); each != ring.rend(); next = &*each++) {
            each->onNote = [&handled, to = each->refTo(*next)](Actor&, const Note& note) {
                ++handled;
                for (int copy = 0; copy < 2 && note.number < depth; ++copy) {
                    to.send(Note{.number = note.number + 1});
                }
            };
        }
        ring.front().own.send(Note{.number = 0});
        CHECK(sim.runUntil([&] { return handled == (2 << depth) - 1; }, 10s));
    }
}

TEST_CASE("an endpoint that floods one which is blocked asking it lets that ask through") {
    Simulator sim;
    const RpcEnvConfig config{.port = port, .mailboxCapacity = 2};
    Machine producer(sim, "producer", config);
    Machine consumer(sim, "consumer", config);
    producer.onNote = [to = producer.refTo(consumer)](Actor&, const Note&) { sendNotes(to, 10); };
    consumer.onNote = [to = consumer.refTo(producer)](Actor&, const Note&) { to.askSync(Echo{}); };
    producer.own.send(Note{});
    sim.advance(5s);
    CHECK(sim.now() < 6s);
    CHECK(consumer.numbers == upTo(10));
}

TEST_CASE("a sender that waits for credit is released when the connection is lost") {
    Simulator sim;
    const Machine sender(sim, "sender");
    Machine receiver(sim, "receiver", {.port = port, .mailboxCapacity = 2});
    const ServiceRef ref = sender.refTo(receiver);
    REQUIRE(answers(ref));
    receiver.pause();
    sim.after(1s, [&] { receiver.crash(); });
    sendNotes(ref, 5);
    sim.advance(1s);
    CHECK(sim.now() < 3s);
    CHECK(sender.lostSends() == 5);
}

TEST_CASE("the channels of many short-lived endpoints are reclaimed") {
    Simulator sim;
    Machine server(sim, "server");
    SharedScript visitor;
    const Machine client(sim, "client", {});
    server.onMeet = [&](Actor& /*actor*/, const ServiceRef& ref) {
        ref.send(Note{});
        server.met.clear();
    };
    const ServiceRef toServer = client.refTo(server);

    // A channel that is kept would carry a second note without being opened, by name, again.
    const auto bytesToGreet = [&](const ServiceRef& ref) {
        const std::uint64_t before = server->metrics().peers.at(0).bytesSent;
        toServer.send(Meet{ref});
        sim.advance(30ms);
        return server->metrics().peers.at(0).bytesSent - before;
    };
    REQUIRE(answers(toServer));
    sim.advance(30ms);
    std::vector<ServiceRef> visitors;
    while (visitors.size() < 100) {
        bytesToGreet(visitors.emplace_back(client.spawn(visitor)));
    }
    const std::uint64_t overAKeptChannel = bytesToGreet(visitors.front());
    CHECK(bytesToGreet(visitors.back()) > overAKeptChannel + detail::unnamedPrefix.size());
    CHECK(visitor.numbers.size() == 102);
    CHECK(server.events == "+");
}

} // namespace simulated_credit_test
