// Coroutine handlers: a suspended one holds its mailbox, and always gets to its end.
#include "support/observed_env.hpp"

namespace coroutines_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

// Writes down how its ask of `other` ended.
Coroutine asks(const ServiceRef& other) {
    return [other](Actor& self) -> Task<> {
        const Result<std::string> reply = co_await other.ask<Query>().asResult();
        self.write(reply ? *reply : outcomeOf(reply));
    };
}

TEST_CASE("a suspended handler holds its mailbox, but no thread") {
    const ObservedEnv env({.threads = 1, .maxThreads = 1});
    const Script script;
    const ActorRef other = env.actor(script);
    const ActorRef actor = env.actor(script);
    const Future<void> done = start(actor, [&](Actor& self) -> Task<> {
        self.after(0s, [&self] { self.counter = -1; });
        self.counter = 1;
        const std::string reply = co_await other.ask<Query>();
        self.write(reply + std::to_string(++self.counter));
    });
    const auto context = script.unanswered.first();
    checkFails(actor.ask(Ack{"queued"}, 10ms), Errc::Timeout);
    catchUp(other);
    context->reply("count ");
    done.get();
    CHECK(script.diary.text(2) == "count 2, queued");
}

TEST_CASE("stopping an endpoint lets its suspended handler finish before onStop") {
    const ObservedEnv env;
    const Script other;
    const Script script{.onStop = writes("stop")};
    const ActorRef actor = env.actor(script);
    const Future<void> done = start(actor, asks(env.actor(other)));
    const auto context = other.unanswered.first();
    env.stop(actor);
    context->reply("reply");
    done.get();
    CHECK(script.diary.text(2) == "reply, stop");
}

TEST_CASE("shutdown resumes a suspended handler with EnvStopped before onStop") {
    const ObservedEnv env({.shutdownTimeout = 1h});
    const Script other;
    const Script script{.onStop = writes("stop")};
    ActorRef actor;
    SUBCASE("serial") {
        actor = env.actor(script);
    }
    SUBCASE("isolated") {
        actor = env.spawn<Actor>(Isolated{}, script);
    }
    SUBCASE("concurrent") {
        actor = env.spawn<Actor>(Concurrent{}, script);
    }
    start(actor, asks(env.actor(other)));
    other.unanswered.await(1);
    env.finish();
    CHECK(script.diary.text() == "EnvStopped, stop");
}

TEST_CASE("a circle of awaits ends in an error, and leaves both endpoints usable") {
    const ObservedEnv env;
    const ActorRef first = env.actor();
    const ActorRef second = env.actor();
    const Await askBack{[&](Actor&) -> Task<> {
        const Echo echo;
        co_await first.ask(echo, 10ms);
    }};
    checkFails(start(first, [&](Actor&) -> Task<> { co_await second.ask(askBack); }),
               Errc::HandlerFailed, {"test.Echo"});
    catchUp(first);
    catchUp(second);
}

TEST_CASE("awaiting one's own reply gives WouldDeadlock") {
    const ObservedEnv env;
    const Script script;
    const ActorRef actor = env.actor(script);
    start(actor, asks(actor)).get();
    CHECK(script.diary.text() == "WouldDeadlock");
}

Task<std::unique_ptr<int>> slowly(const Actor& self, int value) {
    co_await self.delay(1ms);
    if (value < 0) {
        throw std::runtime_error("negative");
    }
    co_return std::make_unique<int>(value);
}

TEST_CASE("tasks nest, and what one throws fails the ask and reaches onError") {
    const ObservedEnv env;
    const Script script;
    const Coroutine twice = [](Actor& self) -> Task<> {
        const auto value = co_await slowly(self, 7);
        self.write(std::to_string(*value));
        co_await slowly(self, -1);
    };
    const ActorRef actor = env.actor(script);
    checkFails(start(actor, twice), Errc::HandlerFailed, {"negative"});
    catchUp(actor);
    CHECK(script.diary.text() == "7, error: negative");
}

TEST_CASE("whenAll gives every outcome in order, and a delay is never short") {
    const ObservedEnv env;
    const ActorRef other = env.actor();
    start(env.actor(), [&](Actor& self) -> Task<> {
        std::vector<Future<void>> futures;
        const auto begun = std::chrono::steady_clock::now();
        futures.push_back(self.delay(5ms));
        futures.push_back(other.ask(Call{throws("no")}));
        futures.push_back(other.ask(Ack{}));
        const std::vector<Result<void>> results = co_await whenAll(std::move(futures));
        CHECK(std::chrono::steady_clock::now() - begun >= 5ms);
        CHECK(outcomeOf(results.at(0)) + outcomeOf(results.at(1)) + outcomeOf(results.at(2)) ==
              "okHandlerFailedok");
    }).get();
}

TEST_CASE("a handler awaits a lookup and a remote ask") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client({.threads = 1});
    const std::string uri = server.actor("service", {}).uri();
    const std::string text(100, 'x');
    start(client.actor(), [&](Actor&) -> Task<> {
        const auto ref = co_await client.asyncSetupEndpointRefByURI<Protocol<Echo>>(uri);
        const std::string reply = co_await ref.ask<Echo>(text);
        CHECK(reply == text);
    }).get();
}

TEST_CASE("every documented way to await a message with a string frees it once") {
    const ObservedEnv env;
    const ActorRef other = env.actor();
    const std::string text(100, 'x');
    start(env.actor(), [&](Actor&) -> Task<> {
        const Echo named{text};
        const auto future = other.ask(Echo{text});
        std::string all = co_await other.ask<Echo>(std::string(100, 'x'));
        all += co_await other.ask<Echo>(text);
        all += co_await other.ask(named);
        all += co_await future;
        CHECK(all == std::string(400, 'x'));
    }).get();
}

Task<bool> yes() {
    co_return true;
}

Task<bool> awaitsInCondition() {
    if (co_await yes()) {
        co_return true;
    }
    co_return false;
}

TEST_CASE("co_await in a condition works, or else says that the compiler is at fault") {
    const ObservedEnv env;
    const Result<void> outcome = start(env.actor(), [](Actor&) -> Task<> {
                                     const bool hasRun = co_await awaitsInCondition();
                                     CHECK(hasRun);
                                 }).result();
    if (!outcome) {
        checkError(outcome.error(), Errc::HandlerFailed, {"g++ 12", "Store the result"});
    }
}

struct Next {
    using Reply = int;
    int number = 0;
};

struct Successor : RpcEndpoint<Protocol<Next>> {
    static Task<int> receive(Next next) { co_return next.number + 1; }
};

TEST_CASE("a million awaits in a row do not overflow the stack") {
    constexpr int awaits = 1'000'000 / loopDivisor;
    const ObservedEnv env({.threads = 1, .askTimeout = 1h});
    int count = 0;
    Coroutine loop;
    SUBCASE("of tasks that end at once") {
        loop = [&](Actor&) -> Task<> {
            for (; count < awaits; ++count) {
                co_await yes();
            }
        };
    }
    SUBCASE("of asks that suspend") {
        loop = [&, other = env.spawn<Successor>()](Actor&) -> Task<> {
            while (count < awaits) {
                count = co_await other.ask(Next{count});
            }
        };
    }
    start(env.actor(), loop).get();
    CHECK(count == awaits);
}

struct SlowStarter : RpcEndpoint<Protocol<Echo>> {
    ServiceRef source;
    std::string greeting{};

    Task<> onStart() { greeting = co_await source.ask<Query>(); }
    Task<std::string> receive(const Echo& echo) {
        co_await delay(1ms);
        co_return greeting + echo.text;
    }
};

TEST_CASE("messages wait for a suspended onStart, and a message outlives its handler's awaits") {
    const ObservedEnv env;
    const Script source;
    const auto starter = env.spawn<SlowStarter>(env.actor(source));
    const std::string name(100, 'x');
    const Future<std::string> early = starter.ask(Echo{name});
    SUBCASE("which succeeds") {
        source.unanswered.first()->reply("hello ");
        CHECK(early.get() == "hello " + name);
    }
    SUBCASE("which fails") {
        source.unanswered.first()->sendFailure("no greeting");
        checkFails(early, Errc::EndpointStopped, {"no greeting"});
    }
}

TEST_CASE("a timer's coroutine keeps its captures and holds the mailbox") {
    const ObservedEnv env;
    const Script script;
    within(env.actor(script), [](Actor& self) {
        self.after(0s, [&self, text = std::string("long enough for the heap")]() -> Task<> {
            self.self().send(Note{"queued"});
            co_await self.delay(2ms);
            self.write(text);
        });
    });
    CHECK(script.diary.text(2) == "long enough for the heap, queued");
}

} // namespace coroutines_test
