// Tour: what the exchange leaves out. Making envs, the options of an endpoint, timeouts, dials
// that cross or lead to a known peer, reading a file, and an env on the user's loop.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <asio/bind_cancellation_slot.hpp>
#include <asio/bind_executor.hpp>
#include <asio/cancellation_signal.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>

#include <missive/asio.hpp>

#include "system/allocation/failing_heap.hpp"
#include "system/allocation/scenario.hpp"
#include "system/allocation/served_file.hpp"

namespace allocation {

class Tour : Scenario {
public:
    // Returns whether every step went as it does with enough memory.
    bool run(const ServedFile& file) {
        auto work = asio::make_work_guard(loop_);
        std::thread looping([this] { loop_.run(); });
        const ReadyPlatform onLoop{
            missive::detail::Access::makePlatform(runOn(loop_.get_executor()), RpcEnvConfig())};
        bool hasRead = false;
        {
            const HeapMayFail mayFail;
            if (attempt([&] { makeEnvs(); })) {
                dialSeveralWays();
                useOptions();
                giveUp();
                hasRead = readFile(file);
                attempt([&] { server_->metrics(); });
            }
            client_.reset();
            server_.reset();
            useOwnLoop(onLoop);
        }
        work.reset();
        looping.join();
        checkRecord();
        return hasRead && record_.successes.get() == 13;
    }

private:
    // Made beforehand, because Asio crashes if an allocation fails while it makes a strand.
    struct ReadyPlatform {
        detail::Platform platform;
        detail::Platform makePlatform(const RpcEnvConfig& /*config*/) const { return platform; }
    };

    void makeEnvs() {
        RpcEnvConfig settings = config();
        settings.maxMessageBytes = 20'000; // so that the file takes several ranges
        for (std::optional<RpcEnv>* env : {&server_, &client_}) {
            env->emplace(settings, TcpTransport(loopbackOnly()));
            (*env)->setupEndpoint<Service>(serviceName, &record_);
        }
        service_ = client_->lazyEndpointRef<Api>(server_->address(), serviceName);
    }

    void dialSeveralWays() {
        attempt([&] {
            const auto back = server_->lazyEndpointRef<Api>(client_->address(), serviceName);
            const RpcAddress alias{"another-name-of-that-host.invalid", server_->address().port};
            ask(service_, small);
            ask(back, small);
            ask(client_->lazyEndpointRef<Api>(alias, serviceName), small);
        });
        awaitOutcomes();
    }

    void useOption(const char* name, const auto& option) {
        attempt([&] {
            server_->setupEndpoint<Service>(name, option, &record_);
            const auto ref = client_->lazyEndpointRef<Api>(server_->address(), name);
            for (const Manner manner : {Manner::Reply, Manner::Throw, Manner::Reply}) {
                ask(ref, small, manner);
            }
        });
    }

    void useOptions() {
        useOption("one-with-its-own-thread", Isolated{});
        useOption("one-that-is-concurrent", Concurrent{});
        useOption("one-that-restarts", Restart{.minBackoff = std::chrono::microseconds(1)});
        useOption("one-on-the-users-loop", runOn(loop_.get_executor()));
        awaitOutcomes();
    }

    void giveUp() {
        askBy(
            [&](const Echo& echo, const auto& onEnd) {
                service_.ask(echo, std::chrono::microseconds(200)).then(onEnd);
            },
            small, Manner::Keep);
        askBy(
            [&](const Echo& echo, const auto& onEnd) {
                const Future<std::string> reply = service_.ask(echo);
                reply.then(onEnd);
                reply.abort();
            },
            small, Manner::Keep);
        awaitOutcomes();
    }

    // It reads on after a failure, which must not skip anything.
    bool readFile(const ServedFile& file) {
        std::optional<FileChannel> channel;
        if (!attempt([&] {
                channel = client_->openChannel(server_->fileServer().addFile(file.path));
            })) {
            return false;
        }
        std::string_view expected = file.contents;
        for (int failures = 0; !expected.empty() && failures < 2;) {
            const auto readSome = [&] {
                std::array<char, 8192> bytes{};
                const std::string_view read(bytes.data(), channel->read(bytes));
                record_.require(!read.empty() && expected.starts_with(read),
                                "a file is read whole");
                expected.remove_prefix(read.empty() ? expected.size() : read.size());
            };
            failures += attempt(readSome) ? 0 : 1;
        }
        return expected.empty();
    }

    static Result<std::string> resultOf(const std::exception_ptr& error, std::string reply) {
        try {
            if (error) {
                std::rethrow_exception(error);
            }
            return reply;
        } catch (const RpcError& failure) {
            return failure;
        }
    }

    void askThroughAsio(const RpcEndpointRef<Api>& to, const auto& tokenFor) {
        const auto start = [&](const Echo& echo, const auto& onEnd) {
            asyncAsk(to, echo,
                     tokenFor([onEnd](const std::exception_ptr& error, std::string reply) {
                         onEnd(resultOf(error, std::move(reply)));
                     }));
        };
        askBy(start, small, Manner::ReplyLater);
    }

    void useOwnLoop(const ReadyPlatform& onLoop) {
        attempt([&] {
            const RpcEnv env(onLoop, {.onLog = config().onLog});
            const auto service = env.spawn<Service>(&record_);
            askThroughAsio(service, std::identity());
            askThroughAsio(service, [this](const auto& callback) {
                return asio::bind_executor(loop_,
                                           asio::bind_cancellation_slot(cancel_.slot(), callback));
            });
            awaitOutcomes();
        });
    }

    asio::io_context loop_;
    asio::cancellation_signal cancel_;
    std::optional<RpcEnv> server_;
    std::optional<RpcEnv> client_;
    RpcEndpointRef<Api> service_;
};

} // namespace allocation
