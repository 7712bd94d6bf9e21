// Nothing that is ready starves, and handlers that wait cannot freeze the env.
#include "support/observed_env.hpp"

#include <atomic>
#include <thread>
#include <vector>

namespace fairness_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

void compute(Duration length) {
    for (const auto end = std::chrono::steady_clock::now() + length;
         std::chrono::steady_clock::now() < end;) {
    }
}

std::vector<ActorRef> spawnMany(const ObservedEnv& env, std::size_t count) {
    std::vector<ActorRef> actors(count);
    for (ActorRef& actor : actors) {
        actor = env.actor();
    }
    for (const ActorRef& actor : actors) {
        catchUp(actor);
    }
    return actors;
}

// Makes all the callers ready at once. Returns how many of them ran `action` without an error.
std::size_t runOnAll(const ObservedEnv& env, const std::vector<ActorRef>& callers,
                     const Action& action) {
    std::vector<Future<void>> calls;
    within(env.actor(), [&](Actor&) {
        for (const ActorRef& caller : callers) {
            calls.push_back(caller.ask(Call{action}, patience));
        }
    });
    std::size_t succeeded = 0;
    for (const Future<void>& call : calls) {
        succeeded += call.result() ? 1 : 0;
    }
    return succeeded;
}

TEST_CASE("more handlers than there may be threads all finish their askSync of an idle endpoint") {
    for (const std::size_t threads : {1U, 2U, 16U}) {
        const ObservedEnv env({.threads = threads});
        const ActorRef store = env.actor();
        const Action call = [&](Actor&) { catchUp(store); };
        CHECK(runOnAll(env, spawnMany(env, 256), call) == 256);
        CHECK(runOnAll(env, spawnMany(env, 1000), call) == 1000);
        CHECK(runOnAll(env, std::vector(1000, env.spawn<Actor>(Concurrent{})), call) == 1000);
    }
}

TEST_CASE("an endpoint that waiting handlers need gets a thread before new callers do") {
    const ObservedEnv env({.threads = 2, .maxThreads = 16});
    // Too many to wait at once, so they finish only if the store goes ahead of them.
    std::vector<ActorRef> callers = spawnMany(env, 400);
    const Action slowly = [](Actor&) { compute(400us); };
    ActorRef store = env.actor();
    Action call = [&](Actor&) { within(store, slowly); };

    SUBCASE("when it is slow, and so keeps yielding") {}
    SUBCASE("when it is concurrent") {
        store = env.spawn<Actor>(Concurrent{});
        callers.resize(200); // its handlers are jobs that the pool cannot tell from others
    }
    SUBCASE("when it has a thread of its own") {
        store = env.spawn<Actor>(Isolated{});
    }
    SUBCASE("when it waits for another in turn") {
        call = [middle = env.actor(), call](Actor&) { within(middle, call); };
    }
    SUBCASE("when the answer passes through a callback") {
        callers.resize(200); // the pool cannot tell that they need the store
        const auto forward = [&](const std::string& /*text*/, Context context) {
            store.ask(Call{slowly})
                .then([reply = std::make_shared<Context>(std::move(context))](const Result<void>&) {
                    reply->reply("done");
                });
        };
        call = [proxy = env.actor({.onQuery = forward})](Actor&) { proxy.askSync(Query{}); };
    }
    CHECK(runOnAll(env, callers, call) == callers.size());
}

TEST_CASE("waiting handlers leave threads for a peer that calls back") {
    const ObservedEnv env({.port = 0, .threads = 2, .maxThreads = 32});
    const ObservedEnv peer({.port = 0});
    env.actor("store", {});
    const auto store = peer.setupEndpointRef<ServiceApi>(env.address(), "store");
    peer.actor("relay", {.onQuery = [&](const std::string& text, Context context) {
                   context.reply(store.askSync(Echo{text}));
               }});
    const auto relay = env.setupEndpointRef<ServiceApi>(peer.address(), "relay");
    CHECK(runOnAll(env, spawnMany(env, 200), [&](Actor&) { relay.askSync(Query{}); }) == 200);
}

TEST_CASE("waits that never end do not hold others back for long") {
    const ObservedEnv env({.threads = 1, .maxThreads = 8});
    const Script script;
    const ActorRef silent = env.actor(script);
    for (const ActorRef& caller : spawnMany(env, 20)) {
        caller.send(Do{[&](Actor&) { silent.askSync(Query{}); }});
    }
    const auto waiting = script.unanswered.await(20);
    CHECK(env.actor().askSync(Echo{"bystander"}, patience) == "bystander");
    for (const auto& context : waiting) {
        context->reply("");
    }
    env.finish();
}

TEST_CASE("a wait that can never get a thread fails at once, and names the limit") {
    for (const std::size_t maxThreads : {1U, 8U}) {
        const ObservedEnv env({.threads = 1, .maxThreads = maxThreads});
        const std::size_t mostWaiting = 16 * maxThreads;
        const std::vector<ActorRef> chain = spawnMany(env, mostWaiting + 2);
        std::atomic<std::size_t> depth = 0;
        const Action descend = [&](Actor&) {
            if (++depth <= mostWaiting) {
                within(chain[depth], descend);
                return;
            }
            const RpcError error = checkFails(chain.back().ask(Ack{}), Errc::WouldDeadlock);
            CHECK(mentions(error.what(), "maxThreads"));
        };
        within(chain.front(), descend);
        CHECK(depth == mostWaiting + 1);
    }
}

// These two count the busy endpoints' messages, so that a slow machine does not matter. The bounds
// allow for a few whole turns and time slices, in case the watchdog is kept from a core.

TEST_CASE("timers that fall due together wait for about one turn of each busy endpoint") {
    for (const int threads : {1, 2}) {
        const Signal allRung;
        std::atomic<int> unrung = 2000;
        std::atomic<int> sinceDue = 0;
        const ObservedEnv env({.threads = static_cast<std::size_t>(threads)});
        const std::vector<ActorRef> sleepers = spawnMany(env, 2000);
        const auto due = std::chrono::steady_clock::now() + 200ms;
        runOnAll(env, sleepers, [&](Actor& self) {
            self.after(due - std::chrono::steady_clock::now(), [&] {
                if (--unrung == 0) {
                    allRung.raise();
                }
            });
        });
        const auto again = [&, due](const Actor& self, const Note& note) {
            compute(100us);
            if (unrung > 0) {
                sinceDue += std::chrono::steady_clock::now() > due ? 1 : 0;
                self.self().send(note);
            }
        };
        for (int busy = 0; busy < 4; ++busy) {
            env.actor({.onNote = again}).send(Note{"until all have rung"});
        }
        allRung.await();
        CHECK(sinceDue < 5000 * threads);
    }
}

TEST_CASE("a broadcast waits for about one turn of a pair that plays ping-pong") {
    const Signal heard;
    std::atomic<int> strokes = 0;
    std::atomic<int> atLast = 0;
    const ObservedEnv env({.threads = 1});
    const std::vector<ActorRef> listeners = spawnMany(env, 2000);
    const auto play = [&](const Actor& self, const Note& note) {
        compute(50us);
        if (++strokes == 10) {
            for (const ActorRef& listener : listeners) {
                listener.send(Do{[&](Actor&) {
                    atLast = strokes.load();
                    heard.raise();
                }});
            }
        }
        self.kept.send(note);
    };
    const ActorRef ping = env.actor({.onNote = play});
    const ActorRef pong = env.actor({.onNote = play});
    ping.askSync(Swap{pong});
    pong.askSync(Swap{ping});
    ping.send(Note{"for ever"});
    heard.await(listeners.size());
    CHECK(atLast < 1000);
    env.finish();
}

} // namespace fairness_test
