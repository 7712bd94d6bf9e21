// Scenario: the steps and checks that conversations share while allocations fail.
//
// Any step may fail, by an error or by std::bad_alloc on the calling thread. What is promised is
// that nothing crashes, hangs or gives a wrong value.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include "system/allocation/endpoints.hpp"

namespace allocation {

// Names are too long for a std::string to keep in place, so that each copy of one allocates. No
// host is really looked up: see `loopbackOnly`.
inline constexpr auto serviceName = "a-service-with-a-long-name";
inline constexpr auto hostName = "a-host-with-a-long-name.invalid";

inline TcpOptions loopbackOnly() {
    return {.resolver = [](const std::string& /*host*/) {
        return std::vector<std::string>{"127.0.0.1"};
    }};
}

inline constexpr std::size_t small = 40;
inline constexpr std::size_t medium = 40'000; // one frame, but a large buffer
inline constexpr std::size_t large = 300'000; // two chunks

class Scenario {
protected:
    RpcEnvConfig config() {
        using namespace std::chrono_literals;
        RpcEnvConfig config{.bindAddress = "127.0.0.1", .advertiseAddress = hostName, .port = 0};
        config.threads = 1;
        config.askTimeout = config.lookupTimeout = config.connectTimeout = 60s;
        config.shutdownTimeout = config.heartbeatTimeout = 1h;
        config.heartbeatInterval = 20ms;
        config.maxReconnectDelay = 1ms;
        config.mailboxCapacity = 4; // so that senders wait for credit
        config.onLog = [](LogLevel /*level*/, std::string_view /*line*/) {};
        config.onDeadLetter = [this](const DeadLetter& dead) {
            record_.sendsAccountedFor.add(static_cast<std::uint32_t>(dead.count));
        };
        return config;
    }

    // Returns whether the step got to its end.
    bool attempt(const auto& step) {
        try {
            step();
            return true;
        } catch (const std::bad_alloc&) {
            return false;
        } catch (const RpcError& error) {
            record_.require(error.code() != Errc::Timeout, "no wait is left to time out");
            return false;
        }
    }

    void send(const RpcEndpointRef<Api>& to, std::size_t size) {
        const std::uint32_t number = notes_++;
        sends_ += attempt([&] { to.send(Note{number, size, textFor(number, size)}); }) ? 1 : 0;
    }

    // `start` is given the message, and a callback for the outcome.
    void askBy(const auto& start, std::size_t size, Manner manner) {
        const std::uint32_t number = asks_++;
        Record::Ask& entry = record_.asks.at(number);
        const auto onEnd = [this, &entry, number, size, manner](const Result<std::string>& result) {
            record_.require(result
                                ? isTextFor(number, size, *result)
                                : manner == Manner::Keep || result.error().code() != Errc::Timeout,
                            "an ask gets its own reply, or an error before its timeout");
            record_.successes.add(result ? 1 : 0);
            entry.mayHaveRun = result || result.error().mayHaveRun();
            entry.ends.add();
        };
        entry.wasStarted =
            attempt([&] { start(Echo{number, manner, textFor(number, size), passenger_}, onEnd); });
    }

    void ask(const RpcEndpointRef<Api>& to, std::size_t size, Manner manner = Manner::Reply) {
        askBy([&](const Echo& echo, const auto& onEnd) { to.ask(echo).then(onEnd); }, size, manner);
    }

    void awaitOutcomes() const {
        for (const Record::Ask& entry : record_.asks) {
            entry.ends.await(entry.wasStarted ? 1 : 0);
        }
        record_.sendsAccountedFor.await(sends_);
    }

    // Call this once the envs have ended.
    void checkRecord() const {
        const std::string broken = record_.broken.load();
        CHECK_MESSAGE(broken.empty(), broken);
        for (const Record::Ask& entry : record_.asks) {
            CHECK(entry.ends.get() == (entry.wasStarted ? 1 : 0));
            CHECK(entry.runs.get() <= (entry.wasStarted && entry.mayHaveRun ? 1 : 0));
        }
        CHECK(record_.sendsArrived.get() <= sends_);
        CHECK(record_.sendsAccountedFor.get() >= sends_);
    }

    Record record_;
    RpcEndpointRef<Protocol<Stop>> passenger_; // travels in every ask

private:
    std::uint32_t asks_ = 0;
    std::uint32_t notes_ = 0;
    std::uint32_t sends_ = 0; // the notes that send() accepted
};

} // namespace allocation
