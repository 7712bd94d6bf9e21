// Inside an Asio application: the user's loop, pinned endpoints and completion tokens.
#include "support/observed_env.hpp"

#include <future>

#include <asio/bind_cancellation_slot.hpp>
#include <asio/bind_executor.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/co_spawn.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/use_future.hpp>

#include <missive/asio.hpp>

#include "support/process.hpp"

namespace asio_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

std::string outcomeOf(const std::exception_ptr& error) {
    try {
        if (error) {
            std::rethrow_exception(error);
        }
        return "ok";
    } catch (const RpcError& thrown) {
        return std::string(errcName(thrown.code()));
    }
}

TEST_CASE("an env on the user's loop starts no thread, and lets run() return after shutdown") {
    asio::io_context io;
    const Reports reports;
    const RpcEnv server(runOn(io.get_executor()), reports.hookedInto({.name = "guest", .port = 0}));
    const RpcEnv client(runOn(io.get_executor()), reports.hookedInto({.name = "guest"}));
    const Script script{.onStart = [](const Actor& self) { self.every(1h, [] {}); }};
    server.setupEndpoint<Actor>("service", script);
    const auto ref = client.lazyEndpointRef<ServiceApi>(server.address(), "service");
    std::string reply;
    ref.ask(Echo{"hello"}, 1h).then([&](Result<std::string> result) {
#ifdef __linux__
        CHECK(threadsNamed("guest") == 0);
#endif
        reply = *result;
        client.shutdown();
        server.shutdown();
    });
    io.run();
    CHECK(reply == "hello");
    CHECK((client.isTerminated() && server.isTerminated()));
}

TEST_CASE("on the user's loop, timers and timeouts fire, and blocking gives WouldDeadlock") {
    asio::io_context io;
    const RpcEnv env(runOn(io.get_executor()));
    const Script script;
    const ActorRef other = env.spawn<Actor>(script);
    env.spawn<Actor>().send(Do{[&](Actor& self) {
        checkFails([&] { catchUp(other); }, Errc::WouldDeadlock);
        self.after(1ms, [&] {
            other.ask(Query{}, 1ms).then([&](const Result<std::string>& reply) {
                script.diary.add(support::outcomeOf(reply));
                env.shutdown();
            });
        });
    }});
    io.run();
    CHECK(script.diary.text() == "Timeout");
}

TEST_CASE("an env is destroyed in good order after its loop has been stopped") {
    asio::io_context io;
    const Script script{.onStop = writes("stop")};
    {
        const RpcEnv env(runOn(io.get_executor()), {.port = 0});
        env.spawn<Actor>(script).send(Note{"queued"});
        io.stop();
    }
    CHECK(script.diary.text() == "queued, stop");
}

TEST_CASE("on a loop that two threads run, handlers stay serial and in order") {
    constexpr int notes = 1000;
    asio::io_context io;
    const RpcEnvConfig config = Reports().hookedInto({.port = 0, .mailboxCapacity = 32});
    const RpcEnv server(runOn(io.get_executor()), config);
    const RpcEnv client(runOn(io.get_executor()), config);
    std::array<int, 2> next{};
    const auto count = [&](Actor& self, const Note& note) {
        CHECK(std::stoi(note.text.substr(1)) == next.at(note.text[0] - '0')++);
        ++self.counter;
    };
    const ActorRef actor = server.setupEndpoint<Actor>("service", Script{.onNote = count});
    const std::array<ServiceRef, 2> refs{
        actor, client.lazyEndpointRef<ServiceApi>(server.address(), "service")};
    const Signal running;
    asio::post(io, [=] { running.raise(); });
    [[maybe_unused]] const auto loops =
        std::async(std::launch::async, [&] { onThreads(2, [&](int) { io.run(); }); });
    running.await();
    onThreads(2, [&](int sender) {
        for (int index = 0; index < notes; ++index) {
            refs.at(sender).send(Note{std::to_string(sender) + std::to_string(index)});
        }
        catchUp(refs.at(sender));
    });
    within(actor, [&](const Actor& self) { CHECK(self.counter == 2 * notes); });
    client.shutdown();
    server.shutdown();
}

TEST_CASE("a pinned endpoint's handlers, callbacks and timers run only inside its pump") {
    asio::io_context gui;
    const ObservedEnv env;
    const ActorRef worker = env.actor();
    const Action note = [&](const Actor& self) {
        self.write(gui.get_executor().running_in_this_thread() ? "pumped" : "elsewhere");
    };
    const Script script{.onStart = note, .onStop = note};
    const ActorRef window = env.spawn<Actor>(runOn(gui.get_executor()), script);
    window.send(Do{[&](Actor& self) {
        worker.ask(Ack{}).then([&](const Result<void>&) {
            note(self);
            self.after(1ms, [&] {
                note(self);
                self.stop();
            });
        });
    }});
    checkFails(window.ask(Echo{}, 5ms), Errc::Timeout);
    CHECK(script.diary.size() == 0);
    gui.run();
    CHECK(script.diary.text() == "pumped, pumped, pumped, pumped");
}

TEST_CASE("a shutdown finishes even if a pinned endpoint is pumped no more") {
    asio::io_context gui;
    const ObservedEnv env({.shutdownTimeout = 10ms});
    env.spawn<Actor>(runOn(gui.get_executor())).send(Note{"unread"});
    env.finish();
    CHECK(env.lostSends() == 1);
    gui.run();
}

TEST_CASE("asyncAsk completes a callback or a std::future, with the reply or the error") {
    const ObservedEnv env;
    const ActorRef actor = env.actor();
    const Diary outcomes;
    const auto write = [=](const std::exception_ptr& error, const std::string& reply) {
        outcomes.add(outcomeOf(error) + ":" + reply);
    };
    asyncAsk(actor, Echo{"reply"}, write);
    outcomes.await(1);
    asyncAsk(actor, Query{}, 1ms, write);
    CHECK(outcomes.text(2) == "ok:reply, Timeout:");

    CHECK(asyncAsk(actor, Echo{"future"}, asio::use_future).get() == "future");
    std::future<void> failed = asyncAsk(actor, Call{throws("no")}, asio::use_future);
    env.finish(); // ThreadSanitizer cannot follow an exception that two living threads share
    CHECK_THROWS_AS(failed.get(), RpcError);
}

TEST_CASE("asyncAsk completes on the bound executor, never inline, and keeps it running") {
    asio::io_context io;
    const ObservedEnv env;
    const ActorRef actor = env.actor();
    const Diary outcomes;
    const auto record = [&](const std::exception_ptr& error) {
        CHECK(io.get_executor().running_in_this_thread());
        outcomes.add(outcomeOf(error));
    };
    asyncAsk(actor, Ack{}, asio::bind_executor(io.get_executor(), record));
    io.run();
    env.finish();
    io.restart();
    asio::post(io, [&] {
        asyncAsk(actor, Ack{}, asio::bind_executor(io.get_executor(), record));
        outcomes.add("returned");
    });
    io.run();
    CHECK(outcomes.text() == "ok, returned, EnvStopped");
}

TEST_CASE("a cancellation slot aborts an asyncAsk") {
    asio::io_context io;
    const ObservedEnv env;
    asio::cancellation_signal cancel;
    std::string outcome;
    const auto record = [&](const std::exception_ptr& error, const std::string& /*reply*/) {
        outcome = outcomeOf(error);
    };
    asyncAsk(env.actor(), Query{},
             asio::bind_cancellation_slot(cancel.slot(),
                                          asio::bind_executor(io.get_executor(), record)));
    cancel.emit(asio::cancellation_type::terminal);
    io.run();
    CHECK(outcome == "Aborted");
    CHECK(!cancel.slot().has_handler());
}

#ifdef ASIO_HAS_CO_AWAIT
TEST_CASE("an Asio coroutine awaits a lookup and asks, and catches their errors") {
    asio::io_context io;
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    const std::string uri = server.actor("service", {}).uri();
    const auto converse = [&]() -> asio::awaitable<void> {
        const ServiceRef ref = co_await asyncWait(
            client.asyncSetupEndpointRefByURI<ServiceApi>(uri), asio::use_awaitable);
        const Echo echo{std::string(100, 'x')};
        const std::string reply = co_await asyncAsk(ref, echo, asio::use_awaitable);
        CHECK(reply == echo.text);
        CHECK(io.get_executor().running_in_this_thread());
        const Query query;
        co_await asyncAsk(ref, query, 1ms, asio::use_awaitable);
    };
    std::string outcome;
    asio::co_spawn(io, converse,
                   [&](const std::exception_ptr& error) { outcome = outcomeOf(error); });
    io.run();
    CHECK(outcome == "Timeout");
}
#endif

} // namespace asio_test
