// Exchange: a short conversation between two envs while allocations fail, and the checks on it.
//
// Any step may fail, by an error or by std::bad_alloc on the calling thread. What is promised is
// that nothing crashes, hangs or gives a wrong value, and that the envs work afterwards.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "allocation/endpoints.hpp"
#include "allocation/failing_heap.hpp"

namespace allocation {

// Names are too long for a std::string to keep in place, so that each copy of one allocates. The
// host is never looked up: see `loopbackOnly`.
inline constexpr auto serviceName = "a-service-with-a-long-name";
inline constexpr auto hostName = "a-host-with-a-long-name.invalid";

inline TcpOptions loopbackOnly() {
    return {.resolver = [](const std::string& /*host*/) {
        return std::vector<std::string>{"127.0.0.1"};
    }};
}

// What went well while allocations could fail.
struct Outcome {
    std::uint32_t successes = 0; // of asks
    bool hasDownloaded = false;
};

template <Transport T>
class Exchange {
public:
    Exchange(const T& serversTransport, const T& clientsTransport)
        : server_(std::in_place, config(), serversTransport),
          client_(std::in_place, config(), clientsTransport), address_(server_->address()),
          local_(server_->template setupEndpoint<Service>(serviceName, &record_)),
          service_(client_->template lazyEndpointRef<Api>(address_, serviceName)),
          absent_(client_->template lazyEndpointRef<Api>(address_, "a-name-that-nobody-has")),
          watcher_(client_->template spawn<Watcher>(&record_)) {
        server_->template spawn<Doorkeeper>(&record_);
    }

    Outcome run(const std::string& fileToServe, const std::string& copy) {
        const std::string fileUri = server_->fileServer().addFile(fileToServe);
        Outcome outcome;
        {
            const HeapMayFail mayFail;
            attempt([&] { client_->template setupEndpointRef<Api>(address_, serviceName); });
            sendAndAsk();
            outcome.hasDownloaded = attempt([&] { client_->download(fileUri, copy).get(); });
            watch();
        }
        outcome.successes = record_.successes.get();
        checkEnvsWork();
        {
            const HeapMayFail mayFail;
            disconnect();
        }
        checkRecord();
        return outcome;
    }

private:
    using Env = BasicRpcEnv<CerealSerializer, T>;

    static constexpr std::size_t small = 40;
    static constexpr std::size_t medium = 40'000; // one frame, but a large buffer
    static constexpr std::size_t large = 300'000; // two chunks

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
            if (dead.message != Stop::wireName) {
                record_.sendsAccountedFor.add(static_cast<std::uint32_t>(dead.count));
            }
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

    void ask(const RpcEndpointRef<Api>& to, std::size_t size, Manner manner = Manner::Reply) {
        const std::uint32_t number = asks_++;
        Record::Ask& entry = record_.asks.at(number);
        const auto onEnd = [this, &entry, number, size](const Result<std::string>& result) {
            attempt([&] { result.value(); });
            record_.require(!result || isTextFor(number, size, *result),
                            "a reply is the right one");
            record_.successes.add(result ? 1 : 0);
            entry.mayHaveRun = result || result.error().mayHaveRun();
            entry.ends.add();
        };
        entry.wasStarted = attempt(
            [&] { to.ask(Echo{number, manner, textFor(number, size), watcher_}).then(onEnd); });
    }

    void awaitAsks() const {
        for (const Record::Ask& entry : record_.asks) {
            entry.ends.await(entry.wasStarted ? 1 : 0);
        }
    }

    void sendAndAsk() {
        for (const std::size_t size : {small, small, medium, medium, large, small}) {
            send(service_, size);
        }
        for (const Manner manner :
             {Manner::Reply, Manner::ReplyLater, Manner::Throw, Manner::Drop}) {
            ask(service_, small, manner);
        }
        ask(service_, medium);
        ask(service_, large);
        ask(local_, small);
        ask(local_, small, Manner::Throw);
        ask(absent_, small);
        send(absent_, small);
        awaitAsks();
        record_.sendsAccountedFor.await(sends_);
    }

    void watch() {
        RpcEndpointRef<Api> own;
        if (!attempt([&] {
                own = server_->template setupEndpoint<Service>("one-to-be-watched", &record_);
            })) {
            return;
        }
        watches_ = attempt([&] {
            watcher_.askSync(Watch{client_->template lazyEndpointRef<Api>(address_, own.name())});
        })
                       ? 1
                       : 0;
        ask(service_, small);
        awaitAsks();
        server_->stop(own);
        record_.watchesEnded.await(watches_);
    }

    // The first few may still meet a connection that is breaking.
    void checkEnvsWork() {
        const std::uint32_t before = record_.successes.get();
        for (int tries = 0; tries < 8 && record_.successes.get() == before; ++tries) {
            ask(service_, large);
            awaitAsks();
        }
        CHECK(record_.successes.get() > before);
    }

    void disconnect() {
        send(service_, small);
        ask(service_, small);
        client_.reset();
        record_.disconnects.await(record_.connects.get());
        server_.reset();
    }

    void checkRecord() const {
        CHECK_MESSAGE(*record_.broken.load() == 0, std::string(record_.broken.load()));
        for (const Record::Ask& entry : record_.asks) {
            CHECK(entry.ends.get() == (entry.wasStarted ? 1 : 0));
            CHECK(entry.runs.get() <= (entry.wasStarted && entry.mayHaveRun ? 1 : 0));
        }
        CHECK(record_.sendsArrived.get() <= sends_);
        CHECK(record_.sendsAccountedFor.get() >= sends_);
        CHECK(record_.watchesEnded.get() == watches_);
    }

    Record record_;
    std::uint32_t asks_ = 0;
    std::uint32_t notes_ = 0;
    std::uint32_t sends_ = 0; // the notes that send() accepted
    std::uint32_t watches_ = 0;

    std::optional<Env> server_;
    std::optional<Env> client_;
    RpcAddress address_;
    RpcEndpointRef<Api> local_;
    RpcEndpointRef<Api> service_;
    RpcEndpointRef<Api> absent_;
    RpcEndpointRef<ProtocolOf<Watcher>> watcher_;
};

} // namespace allocation
