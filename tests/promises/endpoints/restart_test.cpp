// The Restart option: an endpoint whose handler throws is built anew.
#include "support/observed_env.hpp"

namespace restart_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

Script lifeStory() {
    return {.onStart = writes("start"), .onStop = writes("stop")};
}

TEST_CASE("a restart gives fresh state and keeps the name, the refs and the queued messages") {
    const ObservedEnv env;
    const Script script = lifeStory();
    const ActorRef actor = env.setupEndpoint<Actor>("phoenix", Restart{.minBackoff = 20ms}, script);
    const Hold hold(actor, [](Actor& self) {
        self.counter = 7;
        self.after(1ms, [&self] { self.write("a timer of the past"); });
    });
    const Future<void> failed = actor.ask(Call{throws("crash")});
    actor.send(Note{"queued"});
    const auto start = std::chrono::steady_clock::now();
    hold.release();
    checkFails(failed, Errc::HandlerFailed, {"crash"});
    checkFails([&] { env.actor("phoenix", {}); }, Errc::NameTaken);
    within(actor, [](const Actor& self) { CHECK(self.counter == 0); });
    CHECK(std::chrono::steady_clock::now() - start >= 20ms);
    CHECK(script.diary.text() == "start, error: crash, stop, start, queued");
}

TEST_CASE("an endpoint that keeps failing is stopped, and only then do its watchers hear") {
    const ObservedEnv env;
    const Script script;
    const ActorRef actor = env.spawn<Actor>(Restart{.maxRestarts = 2, .minBackoff = 1ms}, script);
    within(env.actor(script), [&](Actor& self) {
        self.watch(actor, [&self](const RpcError&) { self.write("gone"); });
    });
    for (const char* text : {"1", "2", "3"}) {
        actor.send(Do{throws(text)});
    }
    checkFails(actor.ask(Ack{}), Errc::EndpointStopped, {"maxRestarts"});
    CHECK(script.diary.text(4) == "error: 1, error: 2, error: 3, gone");
}

TEST_CASE("a good run ends a row of failures") {
    const ObservedEnv env;
    const ActorRef actor =
        env.spawn<Actor>(Restart{.maxRestarts = 1, .minBackoff = 0s, .resetAfter = 0s});
    for (int round = 0; round < 5; ++round) {
        actor.send(Do{throws("crash")});
    }
    catchUp(actor);
}

TEST_CASE("an onStart that fails after a restart is tried again") {
    const ObservedEnv env;
    int starts = 0;
    const Script script{.onStart = [&](Actor&) {
        if (++starts == 2) {
            throw std::runtime_error("not yet");
        }
    }};
    const ActorRef actor = env.spawn<Actor>(Restart{.minBackoff = 1ms}, Isolated{}, script);
    actor.send(Do{throws("crash")});
    actor.askSync(Ack{});
    CHECK(script.diary.text() == "error: crash, error: not yet, ack");
}

TEST_CASE("a callback that a kept argument registers as it is destroyed is dropped") {
    const ObservedEnv env;
    const Script answering;
    const ActorRef other = env.actor(answering);
    const Signal ran;
    const auto askOnRelease = [&](void* /*nothing*/) {
        other.ask(Query{}).then([ran](const Result<std::string>& /*reply*/) { ran.raise(); });
    };
    const Signal mayStop;
    env.stop(env.spawn<Actor>(
        Restart{}, Script{.onStop = [mayStop, guard = std::shared_ptr<void>(nullptr, askOnRelease)](
                                        Actor&) { mayStop.await(); }}));
    // The temporaries are gone by now, so the endpoint has the last copy.
    mayStop.raise();
    answering.unanswered.first()->reply("late");
    env.finish();
    CHECK(ran.count() == 0);
}

TEST_CASE("a back-off does not hold up a stop or a shutdown") {
    const ObservedEnv env({.shutdownTimeout = 1h});
    const Script script = lifeStory();
    const ActorRef actor = env.spawn<Actor>(Restart{.minBackoff = 1h, .maxBackoff = 1h}, script);
    actor.send(Do{throws("crash")});
    script.diary.await(3);
    const Future<void> queued = actor.ask(Ack{});
    SUBCASE("stop") {
        env.stop(actor);
    }
    SUBCASE("shutdown") {
        env.shutdown();
    }
    queued.get();
    env.finish();
    CHECK(script.diary.text() == "start, error: crash, stop, start, ack, stop");
}

} // namespace restart_test
