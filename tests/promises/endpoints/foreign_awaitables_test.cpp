// A handler that awaits another library's awaitable holds its mailbox, and resumes in its turn.
#include "support/observed_env.hpp"

#include <future>

#include "support/foreign.hpp"

namespace foreign_awaitables_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

// Only an endpoint's own turn may start a timer.
std::string placeOf(const Actor& self) {
    try {
        self.after(1h, [] {}).cancel();
        return "in turn";
    } catch (const std::logic_error&) {
        return "elsewhere";
    }
}

// An awaiter that cannot be moved, whose await_suspend is the given function.
template <class Answer>
class Custom {
public:
    explicit Custom(std::function<Answer(Handle)> suspend) : suspend_(std::move(suspend)) {}
    Custom(const Custom&) = delete;

    bool await_ready() const noexcept { return false; }
    template <class Promise>
    Answer await_suspend(std::coroutine_handle<Promise> waiting) {
        return std::function(suspend_)(waiting);
    }
    int& await_resume() noexcept { return value; }

    int value = 7;

private:
    std::function<Answer(Handle)> suspend_;
};

struct WithMemberOperator {
    const Parking* parking;
    Custom<void> operator co_await() const {
        return Custom<void>([kept = *parking](Handle waiting) { kept.await_suspend(waiting); });
    }
};

struct WithFreeOperator {
    const Parking* parking;
};
Parking operator co_await(const WithFreeOperator& awaitable) {
    return *awaitable.parking;
}

Task<> nested(Parking parking, int levels) {
    if (levels > 0) {
        co_await nested(parking, levels - 1);
    } else {
        co_await parking;
    }
}

LazyTask lazily(Task<> task) {
    co_await task;
}

Coroutine parksAt(const Parking& parking) {
    return [parking](Actor& self) -> Task<> {
        co_await parking;
        self.write(placeOf(self));
    };
}

TEST_CASE("a handler holds its mailbox across any kind of awaitable, and resumes in its turn") {
    const ObservedEnv env({.threads = 1, .maxThreads = 1});
    const Parking parking;
    const auto park = [parking](Handle waiting) { parking.await_suspend(waiting); };
    Custom<bool> answersTrue([=](Handle waiting) { return park(waiting), true; });
    Custom<Handle> answersHandle(
        [=](Handle waiting) { return park(waiting), std::noop_coroutine(); });
    std::function<Task<>()> wait;
    SUBCASE("whose await_suspend returns nothing") {
        wait = [&]() -> Task<> { co_await parking; };
    }
    SUBCASE("whose await_suspend returns true") {
        wait = [&]() -> Task<> {
            const int& value = co_await answersTrue;
            CHECK(&value == &answersTrue.value);
        };
    }
    SUBCASE("whose await_suspend returns a handle") {
        wait = [&]() -> Task<> { co_await answersHandle; };
    }
    SUBCASE("with a member operator") {
        wait = [&]() -> Task<> { co_await WithMemberOperator{&parking}; };
    }
    SUBCASE("with a free operator") {
        wait = [&]() -> Task<> { co_await WithFreeOperator{&parking}; };
    }
    SUBCASE("inside nested tasks") {
        wait = [&] { return nested(parking, 3); };
    }
    SUBCASE("inside a task that another library's coroutine awaits") {
        wait = [&]() -> Task<> { co_await lazily(nested(parking, 1)); };
    }
    const Script script;
    const ActorRef actor = env.actor(script);
    start(actor, [&](Actor& self) -> Task<> {
        self.after(0s, [&self] { ++self.counter; });
        co_await wait();
        self.write(placeOf(self) + " " + std::to_string(self.counter));
    });
    actor.send(Note{"queued"});
    const Handle waiting = parking.parked.first();
    checkFails(actor.ask(Echo{}, 5ms), Errc::Timeout);
    catchUp(env.actor());
    waiting.resume();
    CHECK(script.diary.text(2) == "in turn 0, queued");
}

TEST_CASE("awaitables that end at once neither leave the turn nor build up a stack") {
    constexpr int awaits = 200'000 / loopDivisor;
    const ObservedEnv env({.askTimeout = 1h});
    Custom<void> resumes([](Handle waiting) { waiting.resume(); });
    Custom<bool> declines([](Handle) { return false; });
    Custom<Handle> handsBack([](Handle waiting) { return waiting; });
    Custom<void> fails([](Handle) { throw std::runtime_error("cannot wait"); });
    const Script script;
    start(env.actor(script), [&](Actor& self) -> Task<> {
        int total = 0;
        for (int round = 0; round < awaits; ++round) {
            total += co_await resumes;
            total += co_await declines;
            total += co_await handsBack;
            co_await std::suspend_never();
        }
        try {
            co_await fails;
        } catch (const std::runtime_error& error) {
            self.write(error.what());
        }
        CHECK(total == 3 * 7 * awaits);
        self.write(placeOf(self));
    }).get();
    CHECK(script.diary.text() == "cannot wait, in turn");
}

TEST_CASE("a resumption from another thread may come before, during or after the suspension") {
    constexpr int awaits = 500;
    const ObservedEnv env({.askTimeout = 1h});
    std::vector<std::future<void>> threads;
    Custom<void> hop([&](Handle waiting) {
        threads.push_back(std::async(std::launch::async, [waiting] { waiting.resume(); }));
        if (threads.size() % 4 == 0) {
            threads.back().wait();
        }
    });
    const ActorRef actor = env.actor();
    for (int round = 0; round < awaits; ++round) {
        start(actor, [&, round](Actor& self) -> Task<> {
            co_await hop;
            self.counter += self.counter == round && placeOf(self) == "in turn" ? 1 : 0;
        });
    }
    within(actor, [&](const Actor& self) { CHECK(self.counter == awaits); });
}

template <class Foreign>
Foreign relay(Actor& self, ServiceRef other) {
    const Result<std::string> reply = co_await other.ask<Query>().asResult();
    self.write((reply ? *reply : outcomeOf(reply)) + " " + placeOf(self));
}

TEST_CASE("an awaitable may itself wait for a future, while the mailbox stays held") {
    const ObservedEnv env({.shutdownTimeout = 1h});
    const Script answering;
    const ActorRef other = env.actor(answering);
    Coroutine wait;
    SUBCASE("as a lazy coroutine") {
        wait = [&](Actor& self) -> Task<> { co_await relay<LazyTask>(self, other); };
    }
    SUBCASE("as an eager coroutine") {
        wait = [&](Actor& self) -> Task<> { co_await relay<EagerTask>(self, other); };
    }
    SUBCASE("by then()") {
        wait = [&](Actor& self) -> Task<> {
            Custom<void> adapter([&](Handle waiting) {
                other.ask<Query>().then([&self, waiting](const Result<std::string>& reply) {
                    self.write((reply ? *reply : outcomeOf(reply)) + " " + placeOf(self));
                    waiting.resume();
                });
            });
            co_await adapter;
        };
    }
    const Script script{.onStop = writes("stop")};
    const ActorRef actor = env.actor(script);
    start(actor, wait);
    actor.send(Note{"queued"});
    answering.unanswered.first()->reply("first");
    CHECK(script.diary.text(2) == "first in turn, queued");

    start(actor, wait);
    const auto context = answering.unanswered.await(2).back();
    env.stop(actor);
    context->reply("second");
    CHECK(script.diary.text(4) == "first in turn, queued, second in turn, stop");

    const Script last{.onStop = writes("stop")};
    start(env.actor(last), wait);
    answering.unanswered.await(3);
    env.finish();
    CHECK(last.diary.text() == "EnvStopped in turn, stop");
}

ActorRef spawnAnyKind(const ObservedEnv& env, const Script& script, int kind) {
    if (kind == 0) {
        return env.actor(script);
    }
    return kind == 1 ? env.spawn<Actor>(Isolated{}, script)
                     : env.spawn<Actor>(Concurrent{}, script);
}

TEST_CASE("stop and shutdown wait for a handler that awaits another library") {
    for (int variant = 0; variant < 6; ++variant) {
        CAPTURE(variant);
        const ObservedEnv env({.shutdownTimeout = 1h});
        const Parking parking;
        const Script script{.onStop = writes("stop")};
        const ActorRef actor = spawnAnyKind(env, script, variant / 2);
        const Future<void> done = start(actor, parksAt(parking));
        const Handle waiting = parking.parked.first();
        variant % 2 == 0 ? env.stop(actor) : env.shutdown();
        actor.ask(Echo{}).result();
        waiting.resume();
        done.get();
        CHECK(script.diary.text(2) == "in turn, stop");
    }
}

TEST_CASE("a concurrent endpoint goes on while a handler awaits another library") {
    const ObservedEnv env;
    const Parking parking;
    const Script script;
    const ActorRef actor = env.spawn<Actor>(Concurrent{}, script);
    start(actor, parksAt(parking));
    const Handle waiting = parking.parked.first();
    actor.askSync(Ack{"meanwhile"});
    waiting.resume();
    CHECK(script.diary.text(2) == "meanwhile, in turn");
}

TEST_CASE("a concurrent endpoint stops although an awaitable depends on its other callbacks") {
    const ObservedEnv env({.askTimeout = 1h});
    const Script answering;
    const ActorRef other = env.actor(answering);
    const Parking event;
    const Script script{.onStop = writes("stop")};
    const ActorRef actor = env.spawn<Actor>(Concurrent{}, script);
    const Future<void> done = start(actor, parksAt(event));
    const Handle waiting = event.parked.first();
    SUBCASE("a then()") {
        within(actor, [&](Actor& /*self*/) {
            other.ask<Query>().then([=](const Result<std::string>&) { waiting.resume(); });
        });
    }
    SUBCASE("another handler, which waits again") {
        start(actor, [&](Actor& self) -> Task<> {
            co_await other.ask<Query>().asResult();
            co_await self.delay(1ms);
            co_await self.delay(1ms);
            waiting.resume();
        });
    }
    answering.unanswered.await(1);
    env.stop(actor);
    CHECK(script.diary.text(2) == "in turn, stop");
    done.get();
}

TEST_CASE("an awaitable's own timers still fire while its endpoint or env is stopping") {
    for (int variant = 0; variant < 6; ++variant) {
        CAPTURE(variant);
        const ObservedEnv env({.shutdownTimeout = 1h});
        const Script script{.onStop = writes("stop")};
        start(spawnAnyKind(env, script, variant / 2), [&](Actor& self) -> Task<> {
            Custom<void> sleep([&](Handle waiting) {
                self.after(0s, [&, waiting] {
                    self.after(20ms, [waiting] { waiting.resume(); });
                    variant % 2 == 0 ? self.stop() : env.shutdown();
                });
            });
            co_await sleep;
            self.write("awake");
        });
        CHECK(script.diary.text(2) == "awake, stop");
    }
}

TEST_CASE("a handler that is still waiting at shutdownTimeout is never resumed, nor freed early") {
    for (int kind = 0; kind < 3; ++kind) {
        CAPTURE(kind);
        const Parking parking;
        const Diary diary;
        const auto member = std::make_shared<int>();
        {
            const ObservedEnv env({.shutdownTimeout = 10ms});
            const ActorRef actor = spawnAnyKind(
                env, {.diary = diary, .onStop = [member](Actor& self) { self.write("stop"); }},
                kind);
            const Future<void> done = start(actor, parksAt(parking));
            parking.parked.await(1);
            env.finish();
            checkFails(done, Errc::EnvStopped);
            CHECK(mentions(env.log.text(), "will not be resumed"));
        }
        REQUIRE(member.use_count() > 1);
        parking.parked.first().resume();
        CHECK(member.use_count() == 1);
        CHECK(diary.text() == "stop");
    }
}

TEST_CASE(
    "an awaitable that destroys the waiting coroutine fails the handler, and frees the mailbox") {
    const ObservedEnv env;
    const Parking parking;
    const ActorRef actor = env.actor();
    const Future<void> done = start(actor, parksAt(parking));
    parking.parked.first().destroy();
    checkFails(done, Errc::HandlerFailed, {"destroyed the waiting coroutine"});
    catchUp(actor);
}

TEST_CASE("a callback that runs as its endpoint ends cannot start to await another library") {
    const ObservedEnv env;
    const Parking parking;
    const Script script{.onStop = writes("stop")};
    within(env.actor(script), [&](Actor& self) {
        self.delay(1h).then([&](Result<void> /*cutShort*/) -> Task<> {
            try {
                co_await parking;
            } catch (const RpcError& error) {
                self.write(std::string(errcName(error.code())));
            }
        });
        self.stop();
    });
    script.diary.await(1);
    env.finish();
    CHECK(script.diary.text() == "EndpointStopped, stop");
    CHECK(parking.parked.size() == 0);
}

// Asks again whenever the ask fails, for as long as its endpoint runs callbacks.
void keepAsking(const ServiceRef& gone) {
    gone.ask(Echo{}).then([gone](const Result<std::string>& /*failure*/) { keepAsking(gone); });
}

TEST_CASE("callbacks that keep retrying do not put off the end of a handler's endpoint") {
    const ObservedEnv env({.shutdownTimeout = 20ms});
    const ActorRef gone = env.actor();
    env.stop(gone);
    const Parking parking;
    const Script script{.onStop = writes("stop")};
    SUBCASE("at shutdownTimeout, when the awaitable has started them") {
        start(env.actor(script), [&](Actor& /*self*/) -> Task<> {
            Custom<void> retrying([&](Handle waiting) {
                keepAsking(gone);
                parking.await_suspend(waiting);
            });
            co_await retrying;
        });
        const Handle waiting = parking.parked.first();
        env.finish();
        waiting.destroy();
    }
    SUBCASE("at a stop, once the handler has ended") {
        const ActorRef actor = env.spawn<Actor>(Concurrent{}, script);
        start(actor, [&](Actor& /*self*/) -> Task<> { co_await parking; });
        const Handle waiting = parking.parked.first();
        within(actor, [&](Actor& self) {
            self.delay(1h).then([&, waiting](const Result<void>& /*cancelled*/) {
                keepAsking(gone);
                waiting.resume();
            });
        });
        env.stop(actor);
    }
    CHECK(script.diary.text(1) == "stop");
}

TEST_CASE("a watch that an awaitable has begun still follows its target's last message") {
    const ObservedEnv env;
    const Script script;
    const ActorRef watcher = env.actor(script);
    const ActorRef watched = env.actor({.onStop = [&](Actor&) { watcher.send(Note{"last"}); }});
    start(watcher, [&](Actor& self) -> Task<> {
        Custom<bool> watching([&](Handle /*waiting*/) {
            self.watch(watched, [&self](const RpcError& /*reason*/) { self.write("gone"); });
            return false;
        });
        co_await watching;
    }).get();
    const Signal hasEnded;
    within(env.actor(), [&](Actor& self) {
        self.watch(watched, [=](const RpcError& /*reason*/) { hasEnded.raise(); });
    });
    const Hold hold(watcher);
    env.stop(watched);
    hasEnded.await();
    hold.release();
    CHECK(script.diary.text(2) == "last, gone");
}

struct ParkedStarter : RpcEndpoint<Protocol<Echo>> {
    Parking parking;
    std::string greeting{};

    Task<> onStart() {
        co_await parking;
        greeting = "hello ";
    }
    std::string receive(const Echo& echo) const { return greeting + echo.text; }
};

TEST_CASE("messages wait for an onStart that awaits another library") {
    const ObservedEnv env;
    const Parking parking;
    const auto starter = env.spawn<ParkedStarter>(parking);
    const Future<std::string> early = starter.ask(Echo{"you"});
    checkFails(starter.ask(Echo{}, 5ms), Errc::Timeout);
    parking.parked.first().resume();
    CHECK(early.get() == "hello you");
}

} // namespace foreign_awaitables_test
