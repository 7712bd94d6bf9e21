// asyncAsk, asyncWait and runOn keep Asio's rules for asynchronous operations.
#include "support/observed_env.hpp"

#include <atomic>
#include <memory>
#include <thread>

#include <asio/bind_cancellation_slot.hpp>
#include <asio/bind_executor.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/io_context_strand.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/version.hpp>
#if ASIO_VERSION >= 102800
#include <asio/any_completion_handler.hpp>
#endif

#include <missive/asio.hpp>

namespace asio_rules_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

// Like the default executor of Asio 1.37 and later: it has no context, and nothing can be posted.
struct InlineExecutor {
    static constexpr asio::execution::blocking_t query(asio::execution::blocking_t /*property*/) {
        return asio::execution::blocking_t::always_t();
    }
    template <class F>
    void execute(F function) const {
        function();
    }
    bool operator==(const InlineExecutor&) const noexcept = default;
};

TEST_CASE("a callback whose executor is inline runs in the turn of the endpoint that asked") {
    const ObservedEnv env;
    const ActorRef other = env.actor();
    const Script script;
    within(env.actor(script), [&](Actor& self) {
        const auto callback = [&self](const std::exception_ptr& /*error*/) {
            self.after(0s, [&self] { self.write("in turn"); }); // it throws anywhere else
        };
        SUBCASE("by default") {
            asyncAsk(other, Ack{}, callback);
        }
        SUBCASE("by choice") {
            asyncAsk(other, Ack{}, asio::bind_executor(InlineExecutor(), callback));
        }
#if ASIO_VERSION >= 102800
        SUBCASE("behind type erasure") {
            asyncAsk(other, Ack{},
                     asio::any_completion_handler<void(std::exception_ptr)>(callback));
        }
#endif
    });
    CHECK(script.diary.text(1) == "in turn");
}

TEST_CASE("no handler runs inside the initiating call, even once the env is gone") {
    ActorRef actor;
    Future<void> answered;
    {
        const ObservedEnv env;
        actor = env.actor();
        answered = actor.ask(Ack{});
        catchUp(actor);
    }
    SUBCASE("a plain callback") {
        const Journal<std::thread::id> threads;
        asyncAsk(actor, Ack{},
                 [threads](const std::exception_ptr&) { threads.add(std::this_thread::get_id()); });
        CHECK(threads.first() != std::this_thread::get_id());
    }
    SUBCASE("one on the caller's own executor") {
        asio::io_context io;
        const Diary diary;
        asio::post(io, [&] {
            asyncWait(answered, asio::bind_executor(io, [&](const std::exception_ptr& error) {
                          diary.add(error ? "failed" : "ok");
                      }));
            diary.add("returned");
        });
        io.run();
        CHECK(diary.text() == "returned, ok");
    }
}

TEST_CASE("a context that is destroyed takes its pending handlers with it, uncalled") {
    const ObservedEnv env;
    const Script script;
    const ActorRef actor = env.actor(script);
    auto io = std::make_unique<asio::io_context>();
    const auto calls = std::make_shared<int>(0);
    const auto count = [&] {
        return [calls](const std::exception_ptr&, const std::string&) { ++*calls; };
    };
    SUBCASE("on its executor") {
        asyncAsk(actor, Query{}, asio::bind_executor(*io, count()));
    }
    SUBCASE("on a strand") {
        asyncAsk(actor, Query{}, asio::bind_executor(asio::make_strand(*io), count()));
    }
#ifndef ASIO_NO_TS_EXECUTORS
    SUBCASE("on a strand of the older kind") {
        asyncAsk(actor, Query{}, asio::bind_executor(asio::io_context::strand(*io), count()));
    }
#endif
#ifdef ASIO_HAS_CO_AWAIT
    SUBCASE("in a coroutine") {
        const auto converse = [&actor, calls]() -> asio::awaitable<void> {
            const Query query;
            co_await asyncAsk(actor, query, asio::use_awaitable);
            ++*calls;
        };
        asio::co_spawn(*io, converse, asio::detached);
    }
#endif
    io->poll();
    CHECK(!io->stopped());
    io.reset();
    REQUIRE(calls.use_count() == 1);
    script.unanswered.first()->reply("late");
    env.finish();
    CHECK(*calls == 0);
}

TEST_CASE("a context may be destroyed just as the reply comes") {
    const ObservedEnv env;
    const ActorRef actor = env.actor();
    const auto held = std::make_shared<int>();
    for (int round = 0; round < 2000; ++round) {
        asio::io_context io;
        asyncAsk(actor, Echo{}, asio::bind_executor(asio::make_strand(io), [held](auto&&...) {}));
    }
    CHECK(held.use_count() == 1);
}

TEST_CASE("an endpoint's executor may be destroyed before its env") {
    const ObservedEnv env({.shutdownTimeout = 10ms});
    const Script script{.onStop = writes("stop")};
    auto gui = std::make_unique<asio::io_context>();
    const ActorRef window = env.spawn<Actor>(runOn(asio::make_strand(*gui)), script);
    gui->poll();
    gui.reset();
    window.send(Note{"unread"});
    env.finish();
    CHECK(script.diary.text() == "stop");
    CHECK(env.lostSends() == 1);
}

TEST_CASE("an ask is aborted only by the kinds of cancellation that allow for side effects") {
    using Kind = asio::cancellation_type;
    const ObservedEnv env;
    for (const Kind kind : {Kind::none, Kind::total, Kind::partial, Kind::terminal, Kind::all}) {
        CAPTURE(static_cast<unsigned>(kind));
        const Script script;
        asio::io_context io;
        asio::cancellation_signal signal;
        std::string outcome;
        const auto record = [&](const std::exception_ptr& error, const std::string& reply) {
            outcome = error ? "aborted" : reply;
        };
        asyncAsk(env.actor(script), Query{},
                 asio::bind_cancellation_slot(signal.slot(), asio::bind_executor(io, record)));
        const auto context = script.unanswered.first();
        signal.emit(kind);
        context->reply("answered");
        io.run();
        CHECK(outcome == (kind == Kind::none || kind == Kind::total ? "answered" : "aborted"));
    }
}

TEST_CASE("total cancellation ends a delay, which has no side effects") {
    const ObservedEnv env;
    Future<void> delay;
    within(env.actor(), [&](const Actor& self) { delay = self.delay(1h); });
    asio::io_context io;
    asio::cancellation_signal signal;
    bool isAborted = false;
    const auto record = [&](const std::exception_ptr& error) { isAborted = error != nullptr; };
    asyncWait(delay, asio::bind_cancellation_slot(signal.slot(), asio::bind_executor(io, record)));
    signal.emit(asio::cancellation_type::total);
    io.run();
    CHECK(isAborted);
}

struct Blocks {
    std::atomic<int> taken{0};
    std::atomic<int> held{0};
};

template <class T>
struct CountingAllocator {
    using value_type = T;

    explicit CountingAllocator(Blocks& counts) noexcept : blocks(&counts) {}
    template <class U>
    CountingAllocator(const CountingAllocator<U>& other) noexcept : blocks(other.blocks) {}

    T* allocate(std::size_t count) {
        ++blocks->taken;
        ++blocks->held;
        return std::allocator<T>().allocate(count);
    }
    void deallocate(T* memory, std::size_t count) noexcept {
        std::allocator<T>().deallocate(memory, count);
        --blocks->held;
    }
    bool operator==(const CountingAllocator&) const noexcept = default;

    Blocks* blocks;
};

struct Allocating {
    using allocator_type = CountingAllocator<void>;

    allocator_type get_allocator() const noexcept { return allocator_type(*blocks); }
    void operator()(const std::exception_ptr& /*error*/) const { heldAtCall.add(blocks->held); }

    Blocks* blocks;
    Journal<int> heldAtCall;
};

TEST_CASE("a handler is kept in memory from its allocator, which is freed before it is called") {
    Blocks blocks;
    asio::io_context io;
    const ObservedEnv env;
    const Allocating handler{&blocks, {}};
    asyncAsk(env.actor(), Ack{}, handler);
    CHECK(handler.heldAtCall.first() == 0);
    CHECK(blocks.taken == 1);
    asyncAsk(env.actor(), Ack{}, asio::bind_executor(io, handler));
    io.run();
    CHECK(handler.heldAtCall.await(2).back() == 0);
    CHECK(blocks.taken == 3); // also for its place in the context's queue
}

TEST_CASE("an exception from a handler leaves run(), also on the env's own loop") {
    asio::io_context io;
    const RpcEnv env(runOn(io.get_executor()), Reports().hookedInto({}));
    asyncAsk(env.spawn<Actor>(), Ack{}, asio::bind_executor(io, [&](const std::exception_ptr&) {
                 env.shutdown();
                 throw std::runtime_error("from the handler");
             }));
    CHECK_THROWS_WITH(io.run(), "from the handler");
    io.run();
    CHECK(env.isTerminated());
}

TEST_CASE("an env's destructor that runs the loop logs what other handlers throw there") {
    asio::io_context io;
    const Reports reports;
    {
        const RpcEnv env(runOn(io.get_executor()), reports.hookedInto({}));
        asio::post(io, [] { throw std::runtime_error("from a bystander"); });
        io.stop();
    }
    CHECK(mentions(reports.log.text(), "from a bystander"));
}

} // namespace asio_rules_test
