// An endpoint's life: onStart first, onStop last and once, and what happens when either throws.
#include "support/observed_env.hpp"

namespace lifecycle_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

TEST_CASE("setting up does not wait for onStart, and early messages do") {
    const ObservedEnv env;
    const Signal sent;
    const Script script{.onStart = [=](Actor& self) {
        sent.await();
        self.write("start");
    }};
    const ActorRef actor = env.actor("early", script);
    actor.send(Note{"note"});
    sent.raise();
    CHECK(script.diary.text(2) == "start, note");
}

TEST_CASE("self works in onStart, in handlers and in onStop, but not in the constructor") {
    const ObservedEnv env;
    const Action introduce = [](const Actor& self) { self.write(self.self().name()); };
    const Script script{.onStart = introduce, .onStop = introduce};
    within(env.actor("me", script), introduce);
    env.finish();
    CHECK(script.diary.text() == "me, me, me");
    CHECK_THROWS_AS(Actor().self(), std::logic_error);
}

TEST_CASE("a name in use is refused, and free again as soon as stop returns") {
    const ObservedEnv env({.port = 0});
    const ActorRef first = env.actor("unique", {});
    checkFails([&] { env.actor("unique", {}); }, Errc::NameTaken, {"unique"});
    checkFails([&] { env.actor("endpoint-verifier", {}); }, Errc::NameTaken);
    checkFails([&] { env.actor("", {}); }, Errc::InvalidAddress);
    const Hold hold(first);
    env.stop(first);
    CHECK(env.actor("unique", {}) == first);
    catchUp(first);
}

TEST_CASE("stop runs accepted messages, then pending callbacks, then onStop once, then nothing") {
    const ObservedEnv env;
    const Script silent;
    const ActorRef other = env.actor(silent);
    const Script script{.onStop = writes("stop")};
    const ActorRef actor = env.actor(script);
    within(actor, [&](Actor& self) {
        other.ask(Query{}).then(
            [&self](const Result<std::string>& reply) { self.write(outcomeOf(reply)); });
    });
    const Hold hold(actor);
    actor.send(Note{"accepted"});
    env.stop(actor);
    env.stop(actor);
    actor.send(Note{"refused"});
    hold.release();
    script.diary.await(3);
    silent.unanswered.first()->reply("too late");
    env.stop(actor);
    env.finish();
    CHECK(script.diary.text() == "accepted, EndpointStopped, stop");
    checkError(env.deadLetters.first().reason, Errc::EndpointStopped);
    CHECK(env.lostSends() == 1);
}

TEST_CASE("a callback that always asks again does not put onStop off") {
    const ObservedEnv env;
    const ActorRef other = env.actor();
    const Script script{.onStop = writes("stop")};
    Action retry;
    retry = [&](Actor& self) {
        other.ask(Query{}).then([&](const Result<std::string>&) { retry(self); });
    };
    const ActorRef actor = env.actor(script);
    within(actor, retry);
    env.stop(actor);
    CHECK(script.diary.first() == "stop");
}

TEST_CASE("when onStart throws, onError runs, nothing else does, and the name is free") {
    const ObservedEnv env;
    const Signal sent;
    const Action armAndFail = [=](Actor& self) {
        self.after(0s, [&self] { self.write("tick"); });
        self.delay(0s).then([&self](const Result<void>&) { self.write("callback"); });
        sent.await();
        throw std::runtime_error("no licence");
    };
    const Script script{.onStart = armAndFail, .onStop = writes("stop")};
    const ActorRef doomed = env.actor("service", script);
    doomed.send(Note{"note"});
    const Future<void> waiting = doomed.ask(Ack{});
    sent.raise();
    checkFails(waiting, Errc::EndpointStopped, {"no licence"});
    catchUp(env.actor("service", {}));
    env.finish();
    CHECK(script.diary.text() == "error: no licence");
}

TEST_CASE("what handlers, callbacks, timers and onStop throw reaches onError") {
    const ObservedEnv env;
    const Script script{.onStop = throws("stop")};
    const ActorRef actor = env.actor(script);
    actor.send(Do{throws("handler")});
    actor.send(Do{[](Actor&) { throw 42; }});
    actor.send(Do{[](Actor& self) {
        self.self().ask(Echo{}).then([&self](const Result<std::string>&) {
            self.after(0s, [] { throw std::runtime_error("timer"); });
            throw std::runtime_error("callback");
        });
    }});
    script.diary.await(4);
    env.finish();
    CHECK(script.diary.text() ==
          "error: handler, error, error: callback, error: timer, error: stop");
}

TEST_CASE("running out of memory in a handler fails its ask and leaves the endpoint usable") {
    const ObservedEnv env;
    const ActorRef actor = env.actor();
    checkFails(actor.ask(Call{[](Actor&) { throw std::bad_alloc(); }}), Errc::HandlerFailed);
    catchUp(actor);
}

struct Plain : RpcEndpoint<Protocol<Ack>> {
    Plain() = default;
    explicit Plain(const char* complaint) { throw std::invalid_argument(complaint); }
    static void receive(const Ack& ack) { throw std::runtime_error(ack.text); }
};

struct Clumsy : Plain {
    static void onError(const std::exception_ptr& /*error*/) { throw std::runtime_error("worse"); }
};

TEST_CASE("an error is logged when there is no onError, or when that throws too") {
    const ObservedEnv env;
    checkFails(env.setupEndpoint<Plain>("plain").ask(Ack{"unheard"}), Errc::HandlerFailed);
    const auto clumsy = env.setupEndpoint<Clumsy>("clumsy");
    checkFails(clumsy.ask(Ack{}), Errc::HandlerFailed);
    checkFails(clumsy.ask(Ack{}), Errc::HandlerFailed);
    env.finish();
    checkMentions(env.log.text(), {"plain", "unheard", "clumsy", "worse"});
}

TEST_CASE("a constructor that throws leaves no endpoint and no name behind") {
    const ObservedEnv env;
    CHECK_THROWS_AS(env.setupEndpoint<Plain>("name", Isolated{}, "no"), std::invalid_argument);
    CHECK(env.metrics().liveEndpoints == 0);
    env.setupEndpoint<Plain>("name");
}

TEST_CASE("an endpoint lives without refs, and is destroyed when it stops, with refs or not") {
    const ObservedEnv env;
    auto token = std::make_shared<int>();
    const std::weak_ptr<int> observed = token;
    const Journal<ActorRef> found;
    env.actor({.onStart = [found, token = std::move(token)](Actor& self) {
        self.after(1ms, [&self, found] { found.add(self.self()); });
    }});
    const ActorRef actor = found.first();
    actor.askSync(Swap{actor});
    CHECK(!observed.expired());
    env.stop(actor);
    eventually([&] { return observed.expired(); });
}

TEST_CASE("an endpoint spawns and stops others through env()") {
    const ObservedEnv env;
    const Script child{.onStart = writes("start"), .onStop = writes("stop")};
    within(env.actor(), [&](const Actor& self) {
        const ActorRef spawned = self.env().spawn<Actor>(child);
        CHECK(spawned.name().empty());
        spawned.send(Note{"note"});
        self.env().stop(spawned);
    });
    CHECK(child.diary.text(3) == "start, note, stop");
}

TEST_CASE("outside an endpoint then runs on a worker, and what it throws is logged") {
    const ObservedEnv env;
    const Future<std::string> reply = env.actor().ask(Echo{});
    eventually([&] { return reply.isReady(); });
    const Journal<std::thread::id> threads;
    reply.then([=](const Result<std::string>&) {
        threads.add(std::this_thread::get_id());
        throw std::runtime_error("unheard");
    });
    CHECK(threads.first() != std::this_thread::get_id());
    env.awaitLine("unheard");
    CHECK_THROWS_AS(reply.get(), std::logic_error);
}

TEST_CASE("envs in one process are independent") {
    const ObservedEnv first;
    const ObservedEnv second;
    const ActorRef ofFirst = first.actor("same", {});
    const ActorRef ofSecond = second.actor("same", {});
    CHECK(ofFirst != ofSecond);
    checkFails([&] { first.stop(ofSecond); }, Errc::InvalidAddress);
    first.finish();
    within(ofSecond, [&](Actor&) { checkFails(ofFirst.ask(Ack{}), Errc::EnvStopped); });
}

} // namespace lifecycle_test
