// Blocking hurts only the blocker; and the options that change where an endpoint runs.
#include "support/observed_env.hpp"

#include <algorithm>
#include <array>
#include <list>
#include <optional>

#include "support/process.hpp"

namespace blocking_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

TEST_CASE("with one thread, a blocked handler does not hold up others") {
    // The median, since a busy machine may delay any one round.
    std::array<std::chrono::steady_clock::duration, 9> delays{};
    for (auto& delay : delays) {
        const ObservedEnv env({.threads = 1});
        const Hold hold(env.actor());
        const auto start = std::chrono::steady_clock::now();
        catchUp(env.actor());
        delay = std::chrono::steady_clock::now() - start;
    }
    std::ranges::sort(delays);
    CHECK(delays[delays.size() / 2] < 50ms);
}

TEST_CASE("with one thread, a chain of handlers may each wait for the next") {
    const ObservedEnv env({.threads = 1});
    Action descend;
    int depth = 0;
    descend = [&](Actor&) {
        if (++depth < 10) {
            within(env.actor(), descend);
        }
    };
    within(env.actor(), descend);
    CHECK(depth == 10);
}

TEST_CASE("an endpoint that keeps itself busy starves nobody") {
    const ObservedEnv env({.threads = 1});
    const auto again = [](const Actor& self, const Note& note) { self.kept.send(note); };
    const ActorRef ping = env.actor({.onNote = again});
    const ActorRef pong = env.actor({.onNote = again});
    ping.askSync(Swap{pong});
    pong.askSync(Swap{ping});
    ping.send(Note{"for ever"});
    catchUp(env.actor());
    catchUp(ping);
}

TEST_CASE("timeouts run while every thread that there may be is blocked") {
    const ObservedEnv env({.threads = 1, .maxThreads = 1});
    const Hold hold(env.actor());
    checkFails(env.actor().ask(Ack{}, 10ms), Errc::Timeout);
}

TEST_CASE("heartbeats run while every thread that there may be is blocked") {
    const RpcEnvConfig config{.port = 0, .threads = 1, .maxThreads = 1, .heartbeatInterval = 2ms};
    const ObservedEnv server(config);
    const ObservedEnv client;
    const ActorRef actor = server.actor("service", {});
    client.setupEndpointRef<Protocol<Ack>>(server.address(), "service");
    const Hold hold(actor);
    const auto received = [&] { return client.metrics().peers.at(0).bytesReceived; };
    eventually([&, before = received()] { return received() > before + 100; });
}

TEST_CASE("a thread that waits for a reply runs no handler and no callback") {
    const ObservedEnv env({.threads = 1});
    const Journal<std::thread::id> threads;
    const Action note = [=](Actor&) { threads.add(std::this_thread::get_id()); };
    const ActorRef other = env.actor();
    const auto askAndCheck = [&] {
        const std::size_t before = threads.size();
        within(other, note);
        CHECK(threads.entries().at(before) != std::this_thread::get_id());
    };
    askAndCheck();
    within(env.actor(), [&](Actor&) { askAndCheck(); });
}

TEST_CASE("waiting for oneself gives WouldDeadlock, and then does not") {
    const ObservedEnv env({.port = 0});
    const Script script;
    within(env.actor("me", script), [&](Actor& self) {
        const auto byName = env.lazyEndpointRef<Protocol<Echo>>(env.address(), "me");
        CHECK(!checkFails([&] { self.self().askSync(Ack{}); }, Errc::WouldDeadlock).mayHaveRun());
        checkFails(byName.ask(Echo{}), Errc::WouldDeadlock);
        checkFails([&] { env.awaitTermination(); }, Errc::WouldDeadlock);
        byName.ask(Echo{"then"}).then([&self](Result<std::string> reply) { self.write(*reply); });
    });
    CHECK(script.diary.text(1) == "then");
}

#ifdef __linux__
TEST_CASE("spare threads stand in for blocked handlers, up to maxThreads, and retire") {
    {
        const ObservedEnv env({.name = "spares", .threads = 1, .maxThreads = 6});
        std::list<Hold> holds;
        while (holds.size() < 6) {
            holds.emplace_back(env.actor());
        }
        checkFails(env.actor().ask(Ack{}, 20ms), Errc::Timeout);
        CHECK(threadsNamed("spares-worker") == 6);
        CHECK(threadsNamed("spares-watchdog") == 1);
        holds.clear();
        eventually([] { return threadsNamed("spares-worker") == 1; });
        catchUp(env.actor());
    }
    eventually([] { return threadsNamed("spares") == 0; });
}

TEST_CASE("handlers that only compute do not multiply threads") {
    const ObservedEnv env({.name = "compute", .threads = 1});
    std::vector<Future<void>> results(16);
    std::ranges::generate(results, [&] {
        return env.actor().ask(Call{[](Actor&) {
            const auto end = std::chrono::steady_clock::now() + 10ms;
            while (std::chrono::steady_clock::now() < end) {
            }
        }});
    });
    for (const Future<void>& result : results) {
        result.get();
    }
    // A worker that meets a contended lock or a page fault looks blocked for a moment.
    CHECK(threadsNamed("compute-worker") <= 4);
}

TEST_CASE("an isolated endpoint's thread bears its name, and ends with it") {
    const ObservedEnv env;
    const ActorRef actor = env.setupEndpoint<Actor>("hermit", Isolated{});
    catchUp(actor);
    CHECK(threadsNamed("hermit") == 1);
    env.stop(actor);
    eventually([] { return threadsNamed("hermit") == 0; });
}
#endif

TEST_CASE("an isolated endpoint runs on one thread of its own, and blocks nobody there") {
    const ObservedEnv env({.threads = 1, .maxThreads = 1});
    const Journal<std::thread::id> threads;
    const Action note = [=](Actor&) { threads.add(std::this_thread::get_id()); };
    const ActorRef isolated = env.spawn<Actor>(Isolated{}, Script{.onStart = note, .onStop = note});
    const ActorRef pooled = env.actor();
    within(isolated, [&](Actor& self) {
        pooled.ask(Ack{}).then([&self, note](const Result<void>&) { note(self); });
        self.after(1ms, [&self, note] { note(self); });
    });
    const std::thread::id own = threads.await(3).front();
    const Hold hold(isolated);
    within(pooled, [&](Actor&) { CHECK(std::this_thread::get_id() != own); });
    hold.release();
    env.finish();
    CHECK(threads.entries() == std::vector(4, own));
}

TEST_CASE("a concurrent endpoint's handlers overlap each other, but not onStart or onStop") {
    const ObservedEnv env({.threads = 1});
    const Signal sent;
    const Signal entered;
    const Signal released;
    const Script script{.onStart =
                            [=](Actor& self) {
                                sent.await();
                                self.write("start");
                            },
                        .onStop = writes("stop")};
    const ActorRef actor = env.spawn<Actor>(Concurrent{}, script);
    for (int index = 0; index < 3; ++index) {
        actor.send(Do{[=](Actor& self) {
            self.write("in");
            entered.raise();
            released.await();
            self.write("out");
        }});
    }
    sent.raise();
    entered.await(3);
    env.stop(actor);
    released.raise();
    CHECK(script.diary.text(8) == "start, in, in, in, out, out, out, stop");
}

TEST_CASE("a concurrent endpoint's handlers overlap after co_await too") {
    const ObservedEnv env({.threads = 1});
    const Script script;
    const ActorRef actor = env.spawn<Actor>(Concurrent{}, script);
    const Signal resumed;
    const Signal released;
    const Await blockOnceResumed{[=](Actor& self) -> Task<> {
        co_await self.delay(1ms);
        self.write("in");
        resumed.raise();
        released.await();
        self.write("out");
    }};
    Future<void> first = actor.ask(blockOnceResumed);
    Future<void> second = actor.ask(blockOnceResumed);
    resumed.await(2);
    released.raise();
    first.get();
    second.get();
    CHECK(script.diary.text() == "in, in, out, out");
}

TEST_CASE("a concurrent endpoint slows its senders too") {
    const ObservedEnv env({.maxThreads = 4, .sendTimeout = 20ms, .mailboxCapacity = 4});
    const ActorRef actor = env.spawn<Actor>(Concurrent{});
    const Signal released;
    const auto flood = [&] {
        for (int index = 0; index < 100; ++index) {
            actor.send(Do{[=](Actor&) { released.await(); }});
        }
    };
    checkFails(flood, Errc::Overloaded);
    released.raise();
    checkFails([&] { env.spawn<Actor>(Concurrent{}, Isolated{}); }, Errc::InvalidConfig);
}

TEST_CASE("endpoints whose every turn is long starve nobody") {
    const ObservedEnv env({.threads = 1});
    const auto computeAgain = [](const Actor& self, const Note& note) {
        const auto end = std::chrono::steady_clock::now() + 3ms;
        while (std::chrono::steady_clock::now() < end) {
        }
        self.self().send(note);
    };
    const std::array busy{env.actor({.onNote = computeAgain}), env.actor({.onNote = computeAgain})};
    for (const ActorRef& actor : busy) {
        actor.send(Note{"for ever"});
    }
    catchUp(env.actor());
    for (const ActorRef& actor : busy) {
        catchUp(actor);
    }
    env.finish();
    CHECK_FALSE(mentions(env.log.text(), "shutdownTimeout"));
}

TEST_CASE("a slow isolated endpoint books its progress as it goes") {
    const Signal released;
    const ObservedEnv env;
    const ActorRef actor = env.setupEndpoint<Actor>("slow", Isolated{});
    const Hold hold(actor);
    actor.send(Do{[](Actor&) {
        const auto end = std::chrono::steady_clock::now() + 2ms;
        while (std::chrono::steady_clock::now() < end) {
        }
    }});
    actor.send(Do{[=](Actor&) { released.await(); }});
    hold.release();
    eventually([&] { return env.metrics().messagesHandled == 2; });
    CHECK(acceptedBy("slow", env.metrics()) == 3);
    released.raise();
}

TEST_CASE("a callback that asks again whatever happens does not outlast its env") {
    struct Poll {
        ActorRef actor;
        Signal polled;
        void operator()(const Result<std::string>& /*reply*/) const {
            polled.raise();
            actor.ask(Echo{}).then(*this);
        }
    };
    std::optional<ObservedEnv> env(std::in_place);
    const Poll poll{env->actor(), {}};
    poll(std::string());
    poll.polled.await(10);
    env.reset();
    const std::size_t before = poll.polled.count();
    poll(std::string());
    CHECK(poll.polled.count() > before + 1);
}

} // namespace blocking_test
