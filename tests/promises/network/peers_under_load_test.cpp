// A peer that is down slows nobody, and a large reply delays only its own endpoint.
#include <cstdint>

#include "support/machine.hpp"

namespace peers_under_load_test {
using namespace support;
using namespace support::simulated;

constexpr int window = 8;
const RpcEnvConfig narrow{.port = port, .mailboxCapacity = window};

TEST_CASE("after a failed dial, sends beyond the window are dead letters at once") {
    Simulator sim;
    const Machine sender(sim, "sender", narrow);
    const ServiceRef ref = sender.refAt("late");
    REQUIRE(errorOf(ref.ask(Echo{})).code() == Errc::Unreachable);

    const Machine late(sim, "late");
    const Duration start = sim.now();
    sendNotes(ref, 100);
    CHECK(sim.now() == start);
    REQUIRE(sender.lostSends() == 100 - window);
    const RpcError reason = sender.deadLetters.entries().front().reason;
    CHECK(reason.code() == Errc::Unreachable);
    CHECK_FALSE(reason.mayHaveRun());

    // An ask still waits for the dial. From the handshake on, a sender is slowed again instead.
    ref.askSync(Echo{.number = window});
    CHECK(late.numbers == upTo(window + 1));
    sendNotes(ref, 100);
    REQUIRE(answers(ref));
    CHECK(sender.lostSends() == 100 - window);
}

TEST_CASE("a peer is no longer taken to be down once it has dialled us, or a minute has passed") {
    for (const bool dialsUs : {false, true}) {
        CAPTURE(dialsUs);
        Simulator sim;
        const Machine sender(sim, "sender", narrow);
        const ServiceRef ref = sender.refAt("late");
        REQUIRE(errorOf(ref.ask(Echo{})).code() == Errc::Unreachable);
        const Machine late(sim, "late");
        dialsUs ? static_cast<void>(answers(late.refTo(sender))) : sim.advance(61s);
        sendNotes(ref, 100);
        sim.advance(1s);
        CHECK(late.numbers == upTo(100));
    }
}

TEST_CASE("asks beyond twice the window of a peer that is down fail at once") {
    Simulator sim;
    const Machine sender(sim, "sender", narrow);
    const ServiceRef ref = sender.refAt("gone");
    REQUIRE(errorOf(ref.ask(Echo{})).code() == Errc::Unreachable);
    for (std::size_t asks = 0; asks < 2 * narrow.mailboxCapacity; ++asks) {
        CHECK_FALSE(ref.ask(Echo{}).isReady());
    }
    const Future<std::string> beyond = ref.ask(Echo{});
    CHECK(beyond.isReady());
    CHECK_FALSE(errorOf(beyond).mayHaveRun());
}

TEST_CASE("a first dial that is merely slow loses nothing") {
    Simulator sim;
    const Machine sender(sim, "sender", narrow);
    const Machine far(sim, "far");
    sim.partition(sender, far);
    sim.after(10s, [&] { sim.heal(sender, far); });
    sendNotes(sender.refTo(far), 100);
    sim.advance(1s);
    CHECK(far.numbers == upTo(100));
}

TEST_CASE("once a subscriber has fallen silent, its publisher keeps pace with the others") {
    for (const bool subscriberDials : {false, true}) {
        CAPTURE(subscriberDials);
        Simulator sim;
        Machine publisher(sim, "publisher", narrow);
        Machine paused(sim, "paused");
        const Machine live(sim, "live");
        ServiceRef toPaused = publisher.refTo(paused);
        if (subscriberDials) {
            paused.refTo(publisher).send(Meet{paused.own});
            sim.advance(1s);
            toPaused = publisher.met.at(0);
        }
        REQUIRE(answers(toPaused));
        publisher.onNote = [toPaused, toLive = publisher.refTo(live)](Actor&, const Note& note) {
            toPaused.send(note);
            toLive.send(note);
        };
        paused.pause();
        sim.advance(36s);
        REQUIRE(mentions(publisher.events, "!-"));

        // Long enough for several dials to hang until connectTimeout.
        for (std::size_t second = 1; second <= 70; ++second) {
            const Duration start = sim.now();
            sendNotes(publisher.own, 2 * window);
            REQUIRE(sim.runUntil([&] { return live.numbers.size() == second * 2 * window; }, 1s));
            REQUIRE(sim.now() - start < 100ms);
            sim.advance(1s);
        }
        paused.resume();
        sim.advance(30s);
        CHECK(publisher.lostSends() + paused.numbers.size() - 1 == live.numbers.size());
    }
}

TEST_CASE("once a subscriber has gone, its publisher keeps pace with the others") {
    Simulator sim;
    Machine publisher(sim, "publisher", narrow);
    Machine gone(sim, "gone");
    const Machine live(sim, "live");
    const ServiceRef toGone = publisher.refTo(gone);
    REQUIRE(answers(toGone));
    publisher.onNote = [toGone, toLive = publisher.refTo(live)](Actor&, const Note& note) {
        toGone.send(note);
        toLive.send(note);
    };
    gone.crash();

    // Long enough for the pause between dials to grow to maxReconnectDelay.
    for (std::size_t round = 1; round <= 50; ++round) {
        const Duration start = sim.now();
        sendNotes(publisher.own, 4 * window);
        sim.runUntil([&] { return live.numbers.size() == round * 4 * window; });
        REQUIRE(sim.now() - start < 20ms);
        sim.advance(200ms);
    }
    sim.advance(2s);
    CHECK(publisher.lostSends() == live.numbers.size());
}

TEST_CASE("behind large replies, another endpoint's replies take a turn, small or large") {
    Simulator sim;
    SharedScript store;
    const Machine server(sim, "server", {.port = port, .mailboxBytes = mib});
    const Machine client(sim, "client");
    server.setUp("store", store);
    const ServiceRef other = client.refTo(server);
    REQUIRE(answers(other));
    sim.setBandwidth(server, client, 10'000'000);

    const ServiceRef toStore = client.refTo(server, "store");
    const auto first = toStore.ask(Echo{.padding = 10 * mib});
    const auto second = toStore.ask(Echo{.padding = 2 * mib});
    sim.advance(50ms);
    const auto third = toStore.ask(Echo{.padding = 2 * mib});
    CHECK(other.askSync(Echo{.text = "ping"}, 100ms) == "ping");
    CHECK(other.askSync(Echo{.padding = 100 * kib}, 150ms).size() == 100 * kib);
    CHECK(store.numbers.size() <= 2); // the endpoint whose replies pile up does wait

    CHECK(first.get().size() == 10 * mib);
    CHECK(second.get().size() == 2 * mib);
    CHECK(third.get().size() == 2 * mib);
}

TEST_CASE("a peer that reads nothing cannot have a large reply kept for every endpoint") {
    Simulator sim;
    SharedScript stores;
    const Machine server(sim, "server",
                         {.port = port, .maxMessageBytes = mib, .mailboxBytes = mib});
    Machine greedy(sim, "greedy");
    REQUIRE(answers(greedy.refTo(server)));
    greedy.stopReading();
    std::vector<Future<std::string>> asks;
    for (int number = 0; number < 40; ++number) {
        server.setUp(std::to_string(number), stores);
        asks.push_back(greedy.refTo(server, std::to_string(number)).ask(Echo{.padding = mib / 2}));
    }
    sim.advance(1s);
    CHECK(stores.numbers.size() <= 7); // mailboxBytes, and two of the largest message

    greedy.resumeReading();
    for (const auto& ask : asks) {
        CHECK(ask.get().size() == mib / 2);
    }
}

} // namespace peers_under_load_test
