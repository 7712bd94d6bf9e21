// Many threads race for one outcome. The counts show a lost message; a sanitizer shows the rest.
#include "support/observed_env.hpp"

#include <atomic>

namespace races_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

// Shifts one side of a race a little further in each round.
void dawdle(int round) {
    for (int step = round % 16; step > 0; --step) {
        std::this_thread::yield();
    }
}

TEST_CASE("handlers, timers and callbacks never overlap, and see each other's writes") {
    constexpr int each = 500;
    const ObservedEnv env({.threads = 4, .mailboxCapacity = 32});
    const ActorRef other = env.actor();
    const ActorRef actor = env.actor();
    const Signal finished;
    // Relaxed, so that the flag orders nothing and ThreadSanitizer still judges the counter.
    std::atomic<bool> isRunning = false;
    std::atomic<int> overlaps = 0;
    const Action count = [&](Actor& self) {
        if (isRunning.exchange(true, std::memory_order_relaxed)) {
            overlaps.fetch_add(1, std::memory_order_relaxed);
        }
        const int counted = ++self.counter;
        if (counted % 64 == 0) {
            std::this_thread::yield();
        }
        isRunning.store(false, std::memory_order_relaxed);
        if (counted == 4 * 3 * each) {
            finished.raise();
        }
    };
    const Action countThrice = [&](Actor& self) {
        count(self);
        self.after(0s, [&] { count(self); });
        other.ask(Echo{}).then([&](const Result<std::string>&) { count(self); });
    };
    onThreads(4, [&](int /*thread*/) {
        for (int index = 0; index < each; ++index) {
            actor.send(Do{countThrice});
        }
    });
    finished.await();
    env.finish();
    CHECK(overlaps == 0);
}

TEST_CASE("an ask ends exactly once when its reply, its timeout and an abort race") {
    constexpr int each = 500;
    const ObservedEnv server({.port = 0, .threads = 2});
    const ObservedEnv client({.threads = 2});
    const std::array<ServiceRef, 2> refs{
        server.actor("service", {}),
        client.setupEndpointRef<ServiceApi>(server.address(), "service")};
    const Signal ended;
    onThreads(4, [&](int thread) {
        for (int round = 0; round < each; ++round) {
            const Future<std::string> reply = refs.at(thread % 2).ask(Echo{"text"}, round * 1us);
            reply.then([=](const Result<std::string>& result) {
                CHECK(result.value_or("text") == "text");
                ended.raise();
            });
            dawdle(round);
            reply.abort();
        }
    });
    ended.await(std::size_t{4} * each);
    catchUp(refs[1]);
    CHECK(client.metrics().asksPending + server.metrics().asksPending == 0);
    client.finish();
    server.finish();
    CHECK(ended.count() == 4 * each);
}

TEST_CASE("every message that races with a stop or a shutdown is handled or reported") {
    constexpr std::size_t each = 20;
    for (int round = 0; round < 120; ++round) {
        const ObservedEnv env({.threads = 3, .mailboxCapacity = 8});
        const Signal stopped;
        const Script script{.onStop = [=](Actor&) { stopped.raise(); }};
        const std::array<std::function<ActorRef()>, 3> kinds{
            [&] { return env.actor(script); }, [&] { return env.spawn<Actor>(Isolated{}, script); },
            [&] { return env.spawn<Actor>(Concurrent{}, script); }};
        const ActorRef actor = kinds.at(round % 3)();
        std::atomic<std::size_t> refused = 0;
        onThreads(4, [&](int thread) {
            if (thread >= 2) {
                dawdle(round / 2);
                round % 2 == 0 ? env.stop(actor) : env.shutdown();
                return;
            }
            for (std::size_t index = 0; index < each; ++index) {
                actor.send(Note{"note"});
                refused += actor.ask(Ack{}).result() ? 0 : 1;
            }
        });
        env.finish();
        REQUIRE(script.diary.size() + env.lostSends() + refused == 4 * each);
        REQUIRE(stopped.count() == 1);
    }
}

TEST_CASE("each endpoint that is set up during a shutdown is refused or stopped") {
    for (int round = 0; round < 50; ++round) {
        const Signal stopped;
        const Script script{.onStop = [=](Actor&) { stopped.raise(); }};
        std::atomic<std::size_t> accepted = 0;
        const ObservedEnv env({.threads = 2});
        onThreads(3, [&](int thread) {
            if (thread == 2) {
                dawdle(round);
                env.finish();
                return;
            }
            try {
                for (int index = 0; index < 20; ++index, ++accepted) {
                    thread == 0 ? env.actor(script) : env.spawn<Actor>(Isolated{}, script);
                }
            } catch (const RpcError& error) {
                checkError(error, Errc::EnvStopped);
            }
        });
        REQUIRE(stopped.count() == accepted);
    }
}

TEST_CASE("a name that changes hands all the time loses no message") {
    constexpr std::size_t sends = 2000;
    const ObservedEnv env({.threads = 2, .mailboxCapacity = 8});
    const Script script;
    const ActorRef ref = env.actor("relay", script);
    onThreads(3, [&](int thread) {
        for (int round = 0; round < (thread == 0 ? 200 : static_cast<int>(sends / 2)); ++round) {
            if (thread == 0) {
                env.stop(ref);
                env.actor("relay", script);
                dawdle(round);
            } else {
                ref.send(Note{"note"});
            }
        }
    });
    env.finish();
    CHECK(script.diary.size() + env.lostSends() == sends);
}

TEST_CASE("asks end when envs are destroyed under the threads that use them") {
    for (int round = 0; round < 40; ++round) {
        std::array<std::optional<ObservedEnv>, 2> envs;
        const ObservedEnv& server = envs[0].emplace(RpcEnvConfig{.port = 0, .threads = 2});
        const ObservedEnv& client = envs[1].emplace(RpcEnvConfig{.threads = 2});
        const std::array<ServiceRef, 2> refs{
            server.actor("service", {}),
            client.lazyEndpointRef<ServiceApi>(server.address(), "service")};
        const Signal answered;
        onThreads(4, [&](int thread) {
            if (thread < 2) {
                answered.await(round);
                envs.at(thread).reset();
                return;
            }
            for (;; answered.raise()) {
                const Result<std::string> reply = refs.at(thread - 2).ask(Echo{}).result();
                if (!reply) {
                    CHECK(reply.error().code() != Errc::Timeout);
                    return;
                }
            }
        });
    }
}

} // namespace races_test
