// Senders that wait for room: they go on once there is some, and cost nothing meanwhile.
#include <missive/missive.hpp>

#include "support/machine.hpp"

namespace room_test {
using namespace support;
using namespace support::simulated;

TEST_CASE("a send goes on once there is room, though asks keep the mailbox more than half full") {
    Simulator sim;
    SharedScript script;
    script.timePerNote = 1ms;
    const Machine node(sim, "node", {.sendTimeout = 5s, .mailboxCapacity = 100});
    const ActorRef busy = node->spawn<SuspendingActor>(&script);
    const std::function<void()> askAgain = [&] {
        start(busy, [](Actor& self) -> Task<> {
            co_await self.delay(1ms);
        }).then([&](const Result<void>& answer) {
            if (answer && sim.now() < 1s) {
                askAgain();
            }
        });
    };
    for (int asker = 0; asker < 60; ++asker) {
        askAgain();
    }
    Duration longestWait{};
    for (int sent = 0; sent < 150; ++sent) {
        const Duration before = sim.now();
        busy.send(Note{});
        longestWait = std::max(longestWait, sim.now() - before);
    }
    CHECK(longestWait > 0ms);
    CHECK(longestWait < 100ms);
    sim.advance(2s);
}

TEST_CASE("a send that outlasts the simulator's patience leaves no wait behind") {
    Simulator sim({.patience = 2s});
    Machine server(sim, "server", {.port = port, .mailboxCapacity = 8});
    server.timePerNote = 3s;
    const Machine client(sim, "client", {.mailboxCapacity = 8});
    const ServiceRef ref = client.refTo(server);
    CHECK_THROWS_AS(sendNotes(ref, 100), RpcError);
    server.timePerNote = {};
    sim.advance(2s);
    CHECK(ref.trySend(Note{}));
}

TEST_CASE("a handler that blocks for a reply gives its room back before the next one runs") {
    RpcEnv env({.mailboxCapacity = 512});
    const ActorRef advisor = env.spawn<Actor>();
    const Signal lastHasBegun;
    const Signal isOver;
    const ActorRef asker =
        env.spawn<Actor>(Script{.onNote = [=](Actor& /*self*/, const Note& note) {
            if (note.number == 0) {
                catchUp(advisor);
            } else {
                lastHasBegun.raise();
                isOver.await();
            }
        }});
    const Hold stalled(advisor);
    asker.send(Do{[](Actor& self) { sendNotes(self.self(), 2); }});
    const auto handledByAll = [&] { return env.metrics().messagesHandled; };
    eventually([&] { return env.metrics().asksPending == 1; });
    stalled.release();
    lastHasBegun.await();
    // The advisor's two, and the asker's first two.
    eventually([&] { return handledByAll() == 4; });
    CHECK(handledByAll() == 4);
    isOver.raise();
}

TEST_CASE("senders that wait for one stuck endpoint are woken at a bounded rate, and all finish") {
    constexpr int senders = 8000;
    Simulator sim;
    SharedScript script;
    script.timePerNote = 2s;
    SharedScript sending;
    int sent = 0;
    const Machine node(sim, "node", {.mailboxCapacity = 8});
    const ServiceRef sink = node.spawn(script);
    sendNotes(sink, 8);
    sending.onNote = [&](Actor& self, const Note& note) {
        sink.send(note);
        ++sent;
        if (note.number == 0) {
            self.self().send(Note{.number = 1});
        }
    };
    sending.onStart = [](Actor& self) { self.self().send(Note{}); };
    for (int index = 0; index < senders; ++index) {
        node->spawn<Actor>(&sending);
    }
    sim.advance(1990ms);
    CHECK(sent - senders > 4500);
    CHECK(sent - senders < 5500);
    script.timePerNote = {};
    sim.advance(100ms);
    CHECK(script.numbers.size() == 8 + 2 * senders);
}

} // namespace room_test
