// Timers, and the deadlines of asks.
#include "support/observed_env.hpp"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace timers_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;

// Returns once every timer that was due within `length` has had its turn.
void outwait(const ActorRef& actor, Duration length) {
    const Signal passed;
    within(actor, [=](const Actor& self) { self.after(length, [=] { passed.raise(); }); });
    passed.await();
}

TEST_CASE("timers fire in the order of their times, never early, with their handles dropped") {
    const ObservedEnv env;
    const Script script;
    within(env.actor(script), [](Actor& self) {
        self.after(Duration::max(), [&self] { self.write("never"); });
        for (const int delay : {0, 2, 20}) {
            const auto due = Clock::now() + delay * 1ms;
            self.after(delay * 1ms, [&self, delay, due] {
                self.write(Clock::now() >= due ? std::to_string(delay) : "early");
            });
        }
    });
    CHECK(script.diary.text(3) == "0, 2, 20");
}

TEST_CASE("cancel stops a tick that is already due") {
    const ObservedEnv env;
    const Script script;
    const ActorRef actor = env.actor(script);
    const ActorRef clock = env.actor();
    within(actor, [&](Actor& self) {
        const Timer once = self.after(0s, [&self] { self.write("after"); });
        const Timer often = self.every(1ms, [&self] { self.write("every"); });
        outwait(clock, 3ms);
        once.cancel();
        often.cancel();
    });
    outwait(actor, 3ms);
    CHECK(script.diary.text() == "");
}

TEST_CASE("every ticks until it is cancelled, even if a tick throws") {
    const ObservedEnv env;
    const Script script;
    const ActorRef actor = env.actor(script);
    Timer timer;
    within(actor, [&](Actor& self) {
        checkFails([&] { self.every(0s, [] {}); }, Errc::InvalidConfig);
        timer = self.every(1ms, [&] {
            if (++self.counter == 3) {
                timer.cancel();
            }
            throw std::runtime_error("tick");
        });
    });
    script.diary.await(3);
    outwait(actor, 5ms);
    CHECK(script.diary.size() == 3);
}

TEST_CASE("overdue ticks merge into one") {
    const ObservedEnv env;
    const Script script;
    const ActorRef clock = env.actor();
    within(env.actor(script), [&](Actor& self) {
        const Timer timer = self.every(1ms, [&self] { ++self.counter; });
        outwait(clock, 20ms);
        self.self().send(Do{[timer](Actor& later) {
            timer.cancel();
            later.write(std::to_string(later.counter));
        }});
    });
    CHECK(script.diary.first() == "1");
}

TEST_CASE("timers end with their endpoint, and their handles outlive the env") {
    Timer timer;
    {
        const ObservedEnv env;
        const Script script{.onStop = [](Actor& self) {
            self.after(0s, [&self] { self.write("armed in onStop"); });
        }};
        auto token = std::make_shared<int>();
        const std::weak_ptr<int> observed = token;
        within(env.actor(script), [&](Actor& self) {
            timer = self.every(1h, [&self, kept = std::move(token)] { self.write("tick"); });
            self.stop();
        });
        eventually([&] { return observed.expired(); });
        env.finish();
        CHECK(script.diary.text() == "");
    }
    timer.cancel();
    Timer().cancel();
}

TEST_CASE("timers and watches are refused outside the endpoint's own handlers") {
    const ObservedEnv env;
    const ActorRef actor = env.actor();
    const Actor* inside = nullptr;
    within(actor, [&](const Actor& self) { inside = &self; });
    const auto arm = [&] { inside->after(0s, [] {}); };
    CHECK_THROWS_AS(arm(), std::logic_error);
}

TEST_CASE("a watch on an endpoint that is gone fires at once, and one ends with its watcher") {
    const ObservedEnv env;
    const Script script{.onStop = writes("stop")};
    const ActorRef gone = env.actor(script);
    const ActorRef living = env.actor();
    env.stop(gone);
    script.diary.await(1);
    within(env.actor(script), [&](Actor& self) {
        self.watch(living, [&self](const RpcError&) { self.write("living"); });
        self.watch(gone, [&self](const RpcError& reason) {
            checkError(reason, Errc::EndpointStopped);
            self.stop();
        });
    });
    script.diary.await(2);
    env.finish();
    CHECK(script.diary.text() == "stop, stop");
}

// Zero where the allocator cannot say, as under a sanitizer.
std::size_t heapInUse() {
#if defined(__GLIBC__)
    return mallinfo2().uordblks;
#else
    return 0;
#endif
}

TEST_CASE("asks that time out leave nothing behind") {
    constexpr std::size_t asks = 100'000 / loopDivisor;
    const ObservedEnv server({.port = 0, .deferAccept = true});
    const ObservedEnv client({.connectTimeout = 1h});
    const auto silent = client.lazyEndpointRef<Protocol<Query>>(server.address(), "silent");
    const auto round = [&] {
        // In steps, so that the peak does not depend on how far the timeouts lag.
        for (std::size_t asked = 1; asked <= asks; ++asked) {
            const Future<std::string> reply = silent.ask(Query{}, 1ms);
            if (asked % 1000 == 0) {
                checkFails(reply, Errc::Timeout);
            }
        }
        eventually([&] { return client.metrics().asksPending == 0; });
        return heapInUse();
    };
    const std::size_t afterFirst = round();
    CHECK(round() < afterFirst + asks * 16);
    CHECK(client.metrics().asksTimedOut == 2 * asks);
}

} // namespace timers_test
