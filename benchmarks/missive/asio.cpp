// missive inside an Asio program: envs that run on the program's io_context, and asyncAsk.
#include <deque>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include <asio/bind_executor.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>

#include <missive/asio.hpp>

#include "remote.hpp"

namespace bench {
namespace {

// One thread runs it until the process ends, so callbacks never overlap.
asio::io_context::executor_type loop() {
    static asio::io_context context;
    static const auto keepRunning = asio::make_work_guard(context);
    static const std::jthread thread([] { context.run(); });
    return context.get_executor();
}

missive::RpcEnv makeLoopEnv(const Options& options) {
    return missive::RpcEnv(missive::runOn(loop()), configFor(options));
}

struct ByAsyncAsk {
    static void run(auto& /*env*/, auto& asks) {
        measure(asks.batch(), [&] { asio::post(loop(), [&] { askNext(asks); }); });
    }

    template <class M>
    static void askNext(Asks<M>& asks) {
        const auto onReply = [&asks](const std::exception_ptr& error, Count reply) {
            if (error) {
                fail(error);
            }
            if (asks.batch().complete(reply)) {
                askNext(asks);
            }
        };
        missive::asyncAsk(asks.nextTarget(), asks.nextMessage(),
                          asio::bind_executor(loop(), onReply));
    }
};

void keepAsking(Asks<Request>& asks, const RefTo<Request>& adder) {
    adder.ask(asks.nextMessage()).then([&](missive::Result<Count> reply) {
        if (!reply) {
            fail(std::make_exception_ptr(reply.error()));
        }
        if (asks.batch().complete(*reply)) {
            keepAsking(asks, adder);
        }
    });
}

// Two envs share one connection, so the client has an env for each. They start no threads.
void askOnManyConnections(const Options& options) {
    std::deque<missive::RpcEnv> envs;
    std::vector<RefTo<Request>> adders(options.connections);
    for (auto& adder : adders) {
        adder =
            lookUp<Request>(envs.emplace_back(missive::runOn(loop()), configFor(options)), options);
    }
    Asks<Request> asks(options, std::move(adders));
    measure(asks.batch(), [&] {
        asio::post(loop(), [&] {
            for (Count left = asks.batch().window(); left > 0; --left) {
                keepAsking(asks, asks.nextTarget());
            }
        });
    });
}

} // namespace

Workloads workloads() {
    return {
        {"ask-local", {askLocally<makeLoopEnv, ByAsyncAsk>}},
        {"ask", {askServer<makeLoopEnv, ByAsyncAsk, Request>, serveAsks<makeDefaultEnv>}},
        {"connections", {askOnManyConnections, serveAsks<makeDefaultEnv>}},
    };
}

} // namespace bench
