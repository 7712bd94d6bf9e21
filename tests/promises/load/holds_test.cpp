// What back-pressure holds back, and what goes on meanwhile.
#include "support/machine.hpp"

namespace holds_test {
using namespace support;
using namespace support::simulated;

constexpr int capacity = 8;

// An endpoint that counts what it is sent, and never gets past its first note.
struct StuckSink {
    StuckSink() {
        script.timePerNote = 24h;
        ref = node->setupEndpoint<SuspendingActor>("sink", &script);
    }

    std::uint64_t depth() const { return depthOf("sink"); }
    std::uint64_t depthOf(const std::string& name) const {
        const Metrics metrics = node->metrics();
        return std::ranges::find(metrics.endpoints, name, &EndpointMetrics::name)->mailboxDepth;
    }

    Simulator sim;
    SharedScript script;
    Machine node{sim, "node", {.mailboxCapacity = capacity}};
    ActorRef ref;
};

TEST_CASE_FIXTURE(StuckSink, "a stuck subscriber holds up only the timer that publishes") {
    const auto isSubscribed = std::make_shared<bool>(true);
    const auto ticks = std::make_shared<int>(0);
    const ActorRef publisher = node->spawn<Actor>();
    within(publisher, [&](Actor& self) {
        self.every(1ms, [=, this] {
            node.own.send(Note{});
            if (*isSubscribed) {
                ref.send(Note{});
            }
        });
        self.every(100ms, [=] { ++*ticks; });
    });
    sim.advance(10050ms);
    CHECK(*ticks == 100);
    CHECK(depth() <= capacity + 12);
    CHECK(publisher.ask(Echo{}, 1ms).result());

    within(publisher, [=](Actor& /*self*/) { *isSubscribed = false; });
    const std::size_t before = node.numbers.size();
    sim.advance(2s);
    CHECK(node.numbers.size() - before >= 1000);
}

void sendAndRearm(const Actor& self, const ActorRef& to) {
    to.send(Note{});
    self.after(1ms, [&self, to] { sendAndRearm(self, to); });
}

void sendAndAskAgain(const ServiceRef& asked, const ActorRef& to) {
    to.send(Note{});
    asked.ask(Echo{}).then([=](const Result<std::string>& reply) {
        if (reply) {
            sendAndAskAgain(asked, to);
        }
    });
}

TEST_CASE_FIXTURE(StuckSink, "a producer that drives itself adds one message a second") {
    const ActorRef producer =
        node->spawn<Actor>(Script{.onNote = [to = ref](Actor& self, const Note& note) {
            to.send(note);
            self.self().send(note);
        }});
    SUBCASE("by messages to itself") {
        producer.send(Note{});
    }
    SUBCASE("by a chain of timers") {
        within(producer, [&](Actor& self) { sendAndRearm(self, ref); });
    }
    SUBCASE("by a chain of callbacks") {
        within(producer, [&](Actor& /*self*/) { sendAndAskAgain(node.own, ref); });
    }
    SUBCASE("by a coroutine") {
        start(producer, [to = ref](Actor& self) -> Task<> {
            for (;;) {
                to.send(Note{});
                co_await self.delay(1ms);
            }
        });
    }
    sim.advance(500ms);
    const std::uint64_t before = depth();
    CHECK(before <= capacity + 2);
    sim.advance(10s);
    CHECK(depth() - before == 10);
}

TEST_CASE_FIXTURE(StuckSink, "a concurrent endpoint is full while its handlers are suspended") {
    script.timePerNote = 1s;
    const ActorRef workers = node->spawn<SuspendingActor>(Concurrent{}, &script);
    sendNotes(workers, 3 * capacity);
    CHECK(sim.now() >= 2s);
    CHECK(script.numbers.size() <= 3 * capacity);
    sim.advance(3s);
    CHECK(script.numbers.size() == 3 * capacity);
}

TEST_CASE("asks that must pass a held stream do not let its feeder run free") {
    for (const bool crossesEnvs : {false, true}) {
        CAPTURE(crossesEnvs);
        Simulator sim;
        const RpcEnvConfig config{.port = port, .mailboxCapacity = capacity};
        const Machine near(sim, "near", config);
        const Machine far(sim, "far", config);
        const Machine& middle = crossesEnvs ? far : near;
        const ServiceRef master = near.refTo(near, "master");
        const ServiceRef relay = near.refTo(middle, "relay");
        const auto forwardTo = [](const ServiceRef& next) {
            return [next](Actor& /*self*/, const Note& note) { next.send(note); };
        };
        const auto askRelay = [relay](const std::string& /*text*/, Context call) {
            relay.ask(Echo{}).then(
                [call = std::move(call)](const Result<std::string>&) mutable { call.reply(""); });
        };
        const auto done = std::make_shared<int>(0);
        const auto work = [master, done](Actor& /*self*/, const Note& /*note*/) {
            if (++*done % 2 == 0) {
                master.ask(Query{}).result();
            }
        };
        near->setupEndpoint<Actor>("master",
                                   Script{.onNote = forwardTo(relay), .onQuery = askRelay});
        middle->setupEndpoint<Actor>("relay",
                                     Script{.onNote = forwardTo(middle.refTo(near, "worker"))});
        near->setupEndpoint<Actor>("worker", Script{.onNote = work});

        int mostWaiting = 0;
        for (int fed = 1; fed <= 1000; ++fed) {
            master.send(Note{});
            mostWaiting = std::max(mostWaiting, fed - *done);
        }
        CHECK(mostWaiting <= 6 * capacity);
        CHECK(sim.runUntil([&] { return *done == 1000; }, 1s));
        CHECK(sim.now() < 5s);
    }
}

} // namespace holds_test
