// Handlers overdraw and are then paused, so that chains stay bounded and circles drain.
#include "support/observed_env.hpp"

#include <future>

namespace back_pressure_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

Script forwarder() {
    return {.onNote = [](const Actor& self, const Note& note) { self.kept.send(note); }};
}

Action sends(int count, const ServiceRef& to) {
    return [=](Actor&) {
        for (int index = 0; index < count; ++index) {
            to.send(Note{"note"});
        }
    };
}

TEST_CASE("a paused endpoint goes on when it, or the one it waits for, is stopped") {
    const ObservedEnv env({.mailboxCapacity = 8});
    const ActorRef slow = env.actor();
    const ActorRef sender = env.actor();
    const Hold hold(slow);
    within(sender, sends(100, slow));
    const Future<void> queued = sender.ask(Ack{});
    SUBCASE("itself") {
        env.stop(sender);
    }
    SUBCASE("the other") {
        env.stop(slow);
    }
    SUBCASE("the env") {
        env.shutdown();
    }
    queued.get();
}

TEST_CASE("a sender that waits for room is released by a stop or a shutdown alone") {
    const ObservedEnv env({.shutdownTimeout = 1h, .mailboxCapacity = 4});
    const ActorRef slow = env.actor("slow", {});
    const Hold hold(slow);
    auto sender = std::async(std::launch::async, [&] {
        for (int index = 0; index < 10; ++index) {
            slow.send(Note{"note"});
        }
    });
    eventually([&] { return acceptedBy("slow", env.metrics()) == 4; });
    CHECK(sender.wait_for(10ms) == std::future_status::timeout);
    SUBCASE("stop") {
        env.stop(slow);
    }
    SUBCASE("shutdown") {
        env.shutdown();
    }
    REQUIRE(sender.wait_for(patience / 2) == std::future_status::ready);
    CHECK(env.lostSends() == 7);
}

TEST_CASE("a pipeline with a stuck end holds a bounded amount, and loses none of it") {
    RpcEnvConfig config{.sendTimeout = 50ms};
    SUBCASE("in messages") {
        config.mailboxCapacity = 8;
    }
    SUBCASE("in bytes") {
        config.mailboxBytes = 80'000;
    }
    const ObservedEnv env(config);
    const Script script;
    const ActorRef end = env.actor(script);
    ActorRef head = end;
    for (int stage = 0; stage < 3; ++stage) {
        const ActorRef next = std::exchange(head, env.actor(forwarder()));
        head.askSync(Swap{next});
    }
    const Hold hold(end);
    std::size_t accepted = 0;
    const auto flood = [&] {
        for (; accepted < 1000; ++accepted) {
            head.send(Note{std::string(10'000, 'x')});
        }
    };
    checkFails(flood, Errc::Overloaded);
    CHECK(accepted <= 4 * 10);
    hold.release();
    script.diary.await(accepted);
}

TEST_CASE("a ring of full endpoints drains, even a ring of one") {
    constexpr int notes = 50;
    for (const int length : {1, 2, 5}) {
        const ObservedEnv env({.mailboxCapacity = 4});
        const Signal ended;
        const auto passOn = [=](const Actor& self, const Note& note) {
            note.text.size() == 20 ? ended.raise() : self.kept.send(Note{note.text + '.'});
        };
        std::vector<ActorRef> ring(length);
        std::ranges::generate(ring, [&] { return env.actor({.onNote = passOn}); });
        for (int place = 0; place < length; ++place) {
            ring[place].askSync(Swap{ring[(place + 1) % length]});
        }
        for (const ActorRef& member : ring) {
            member.ask(Call{sends(notes, member)});
        }
        ended.await(std::size_t{notes} * length);
    }
}

TEST_CASE("an endpoint may wait for the one that it has slowed") {
    const ObservedEnv env({.mailboxCapacity = 4});
    const ActorRef producer = env.actor();
    const ActorRef consumer = env.actor();
    const Signal answered;
    const Hold hold(consumer, [=](Actor&) {
        catchUp(producer);
        answered.raise();
    });
    within(producer, sends(20, consumer));
    hold.release();
    answered.await();
}

TEST_CASE("asks overdraw up to the hard limit, in messages or in bytes") {
    RpcEnvConfig config{.mailboxCapacity = 4, .mailboxBytes = 4000};
    std::string setting;
    SUBCASE("messages") {
        config.maxBacklogMessages = 20;
        setting = "maxBacklogMessages";
    }
    SUBCASE("bytes") {
        config.maxBacklogBytes = 20'000;
        setting = "maxBacklogBytes";
    }
    const ObservedEnv env(config);
    const ActorRef slow = env.actor();
    const Hold hold(slow);
    std::vector<Future<void>> asks(30);
    std::ranges::generate(asks, [&] { return slow.ask(Ack{std::string(1000, 'x')}); });
    CHECK(!checkFails(asks.back(), Errc::Overloaded, {setting}).mayHaveRun());
    hold.release();
    asks[12].get();
}

} // namespace back_pressure_test
