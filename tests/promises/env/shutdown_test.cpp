// Shutdown finishes: whoever starts it, and whatever is under way.
#include "support/observed_env.hpp"

#include "support/process.hpp"

namespace shutdown_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

TEST_CASE("shutdown returns at once, any number of times, and drains before it stops") {
    const ObservedEnv env({.shutdownTimeout = 1h});
    const Script script{.onStop = writes("stop")};
    const ActorRef actor = env.actor(script);
    const Hold hold(actor);
    actor.send(Note{"queued"});
    env.shutdown();
    env.shutdown();
    CHECK(!env.isTerminated());
    hold.release();
    onThreads(3, [&](int /*thread*/) { env.finish(); });
    CHECK(env.isTerminated());
    CHECK(script.diary.text() == "queued, stop");
}

TEST_CASE("the destructor stops endpoints newest first, so that onStop reaches older ones") {
    const Diary diary;
    {
        const ObservedEnv env;
        const ActorRef oldest = env.actor({.diary = diary, .onStop = writes("oldest")});
        env.spawn<Actor>(Isolated{},
                         Script{.onStop = [=](Actor&) { oldest.askSync(Ack{"middle"}); }});
        env.actor("named", {.onStop = [=](Actor&) { oldest.send(Note{"newest"}); }});
    }
    CHECK(diary.text() == "newest, middle, oldest");
}

TEST_CASE("what draining handlers send is drained too, even to newer endpoints") {
    const ObservedEnv env;
    const Script script;
    const ActorRef older = env.actor();
    const ActorRef newer = env.actor(script);
    const Hold hold(older, [=](Actor&) { newer.send(Note{"passed on"}); });
    env.shutdown();
    hold.release();
    env.awaitTermination();
    CHECK(script.diary.text() == "passed on");
}

TEST_CASE("once shutdown has begun, new work from outside is refused") {
    const ObservedEnv env({.port = 0});
    const ActorRef actor = env.actor("service", {});
    const Hold hold(actor);
    env.shutdown();
    CHECK(!checkFails(actor.ask(Ack{}), Errc::EnvStopped).mayHaveRun());
    checkFails([&] { env.actor(); }, Errc::EnvStopped);
    checkFails([&] { env.actor("late", {}); }, Errc::EnvStopped);
    checkFails(env.asyncSetupEndpointRefByURI<ServiceApi>(actor.uri()), Errc::EnvStopped);
    actor.send(Note{"late"});
    checkError(env.deadLetters.first().reason, Errc::EnvStopped);
}

TEST_CASE("a handler, onStart or onStop may start the shutdown") {
    const ObservedEnv env;
    const Action shutDown = [](const Actor& self) { self.env().shutdown(); };
    SUBCASE("a handler") {
        env.actor().send(Do{shutDown});
    }
    SUBCASE("onStart") {
        env.spawn<Actor>(Isolated{}, Script{.onStart = shutDown});
    }
    SUBCASE("onStop") {
        env.stop(env.actor({.onStop = shutDown}));
    }
    env.awaitTermination();
}

TEST_CASE("an env may be destroyed on one of its own threads") {
    std::optional<ObservedEnv> env;
    env.emplace(RpcEnvConfig{.name = "doomed", .port = 0});
    const Script script{.onStop = writes("stop")};
    const Signal mayDestroy;
    const Signal destroyed;
    const auto destroy = [&env, mayDestroy, destroyed](const auto&) {
        mayDestroy.await();
        env.reset();
        destroyed.raise();
    };
    SUBCASE("in a handler") {
        env->actor(script).send(Do{destroy});
    }
    SUBCASE("in an isolated handler") {
        env->spawn<Actor>(Isolated{}, script).send(Do{destroy});
    }
    SUBCASE("in a callback") {
        env->actor(script).ask(Echo{}).then(destroy);
    }
    mayDestroy.raise();
    destroyed.await();
    CHECK(script.diary.first() == "stop");
#ifdef __linux__
    eventually([] { return threadsNamed("doomed") == 0; });
#endif
}

TEST_CASE("a handler of one env may make and destroy another") {
    const ObservedEnv outer({.threads = 1});
    const Script script{.onStop = writes("stop")};
    within(outer.actor(), [&](Actor&) { catchUp(ObservedEnv().actor(script)); });
    CHECK(script.diary.text() == "stop");
}

TEST_CASE("asks and callbacks that are still pending fail, without waiting for the deadline") {
    const ObservedEnv env({.shutdownTimeout = 1h});
    const Script script;
    const ActorRef silent = env.actor(script);
    const Future<std::string> pending = silent.ask(Query{}, Duration::max());
    silent.ask(Query{}).then(
        [=](const Result<std::string>& reply) { script.diary.add(outcomeOf(reply)); });
    env.finish();
    CHECK(script.diary.text() == "EnvStopped");
    checkFails(pending, Errc::EnvStopped);
}

TEST_CASE("endpoints and timers that keep each other busy do not use up the deadline") {
    const ObservedEnv env({.shutdownTimeout = 1h});
    const auto again = [](const Actor& self, const Note& note) { self.self().send(note); };
    const Script script{.onStart = [](const Actor& self) { self.every(1us, [] {}); },
                        .onNote = again};
    env.actor(script).send(Note{"for ever"});
    env.finish();
    CHECK(env.lostSends() == 1);
}

TEST_CASE("at the deadline a running handler is named and waited for, and its mail is reported") {
    const ObservedEnv env({.shutdownTimeout = 10ms});
    const Script script{.onStop = writes("stop")};
    const ActorRef actor = env.actor("laggard", script);
    const Hold hold(actor, writes("finished"));
    actor.send(Note{"unread"});
    const Future<void> queued = actor.ask(Ack{});
    env.shutdown();
    env.awaitLine("laggard");
    checkFails(queued, Errc::EnvStopped);
    CHECK(!env.isTerminated());
    hold.release();
    env.awaitTermination();
    CHECK(script.diary.text() == "finished, stop");
    CHECK(env.lostSends() == 1);
    checkMentions(env.log.text(), {"shutdownTimeout"});
}

TEST_CASE("the deadline releases a handler that is blocked on an ask") {
    const ObservedEnv env({.shutdownTimeout = 10ms});
    const Script script;
    const ActorRef silent = env.actor(script);
    env.actor().send(Do{[=](Actor&) {
        checkFails(silent.ask(Query{}, 1h), Errc::EnvStopped);
        checkFails(silent.ask(Query{}, 1h), Errc::EnvStopped);
    }});
    script.unanswered.await(1);
    env.finish();
}

TEST_CASE("sends that still wait for a connection at the deadline are dead letters") {
    const ObservedEnv server({.port = 0, .deferAccept = true});
    const ObservedEnv client({.shutdownTimeout = 10ms, .connectTimeout = 1h});
    const auto ref = client.lazyEndpointRef<ServiceApi>(server.address(), "service");
    ref.send(Note{"one"});
    ref.send(Note{"two"});
    client.finish();
    CHECK(client.lostSends() == 2);
    checkError(client.deadLetters.first().reason, Errc::EnvStopped, {"shutdownTimeout"});
}

} // namespace shutdown_test
