// Timers and timeouts under load: urgent ticks pass waiting messages, and a flood delays no others.
#include <missive/missive.hpp>

#include "support/machine.hpp"

namespace load_timers_test {
using namespace support;
using namespace support::simulated;

// An endpoint with a second's worth of notes waiting, each of which suspends it for a millisecond.
struct Backlog {
    Backlog() {
        script.timePerNote = 1ms;
        ref = node->spawn<SuspendingActor>(&script);
    }

    // Notes down how many notes have been started at each tick.
    auto tick() {
        return [this] { ticks.push_back(std::ssize(script.numbers)); };
    }

    Simulator sim;
    SharedScript script;
    std::vector<std::ptrdiff_t> ticks;
    Machine node{sim, "node", {}};
    ActorRef ref;
};

TEST_CASE_FIXTURE(Backlog, "a timer keeps its place among the messages, unless it is urgent") {
    std::vector<std::ptrdiff_t> expected;
    SUBCASE("ordinary") {
        within(ref, [&](Actor& self) { self.after(100ms, tick()); });
        expected = {1000};
    }
    SUBCASE("urgent, once") {
        within(ref, [&](Actor& self) { self.after(100ms, tick(), Urgent{}); });
        expected = {100};
    }
    SUBCASE("urgent, repeating") {
        within(ref, [&](Actor& self) { self.every(300ms, tick(), Urgent{}); });
        expected = {300, 600, 900};
    }
    sendNotes(ref, 1000);
    sim.advance(1100ms);
    const auto isNear = [](std::ptrdiff_t a, std::ptrdiff_t b) { return std::abs(a - b) <= 2; };
    CHECK(std::ranges::equal(ticks, expected, isNear));
}

TEST_CASE_FIXTURE(Backlog, "an urgent tick waits for a suspended handler, and can be cancelled") {
    script.timePerNote = 1s;
    Timer doomed;
    within(ref, [&](Actor& self) {
        self.after(1ms, tick(), Urgent{});
        doomed = self.after(2ms, tick(), Urgent{});
    });
    sendNotes(ref, 2);
    sim.advance(999ms);
    CHECK(ticks.empty());
    doomed.cancel();
    sim.advance(2s);
    CHECK(ticks == std::vector<std::ptrdiff_t>{1});
}

TEST_CASE_FIXTURE(Backlog, "an urgent timer that is always due takes turns with the messages") {
    script.timePerNote = {};
    within(ref, [&](Actor& self) {
        const auto slowTick = [&self]() -> Task<> { co_await self.delay(2ms); };
        self.every(1ms, slowTick, Urgent{});
    });
    sim.advance(10ms);
    sendNotes(ref, 10);
    sim.advance(30ms);
    CHECK(script.numbers == upTo(10));
}

TEST_CASE("so does one that is due again whenever its own tick ends") {
    RpcEnv env;
    const ActorRef ref = env.spawn<Actor>();
    const Signal ticked;
    const auto longTick = [ticked] {
        ticked.raise();
        const auto end = std::chrono::steady_clock::now() + 5ms;
        eventually([end] { return std::chrono::steady_clock::now() >= end; });
    };
    within(ref, [&](Actor& self) { self.every(1ms, longTick, Urgent{}); });
    ticked.await(2);
    std::size_t ticksAtArrival = 0;
    std::size_t ticksAtHandling = 0;
    const Future<void> handled =
        ref.ask(Call{[&](Actor& /*self*/) { ticksAtHandling = ticked.count(); }});
    ticksAtArrival = ticked.count();
    handled.get();
    CHECK(ticksAtHandling <= ticksAtArrival + 3);
}

TEST_CASE("an urgent timer passes messages that were held back, but is held back itself") {
    Simulator sim;
    SharedScript stuck;
    stuck.timePerNote = 24h;
    SharedScript relaying;
    relaying.timePerNote = 1ms;
    const Machine node(sim, "node", {.mailboxCapacity = 100});
    const ServiceRef sink = node.spawn(stuck);
    relaying.onNote = [&](Actor& /*self*/, const Note& note) {
        if (note.number == 0) {
            sendNotes(sink, 100);
        }
    };
    const ActorRef relay = node->spawn<SuspendingActor>(&relaying);
    std::vector<std::size_t> ticks;
    within(relay, [&](Actor& self) {
        const auto overfill = [&] {
            ticks.push_back(relaying.numbers.size());
            sink.send(Note{});
        };
        self.after(1050ms, [&self, overfill] { self.every(1ms, overfill, Urgent{}); }, Urgent{});
    });
    sendNotes(relay, 99);
    sim.advance(1900ms);
    REQUIRE(ticks.size() == 1);
    CHECK(ticks.front() < 60);
    CHECK(relaying.numbers.size() == 99);
}

TEST_CASE("timeouts that fall due in a flood let timers and other timeouts go first") {
    constexpr std::size_t flood = 5000;
    Simulator sim;
    const Machine node(sim, "node");
    std::vector<Future<std::string>> asks;
    asks.reserve(flood);
    while (asks.size() < flood) {
        asks.push_back(node.own.ask(Query{}, 3s));
    }
    sim.advance(2950ms);
    const Future<std::string> other = node.own.ask(Query{}, 50ms);
    sim.runUntil([&] { return other.isReady(); });
    CHECK_FALSE(asks[flood / 2].isReady());
    CHECK(errorOf(asks.back()).code() == Errc::Timeout);
    CHECK(sim.now() < 3001ms);
}

} // namespace load_timers_test
