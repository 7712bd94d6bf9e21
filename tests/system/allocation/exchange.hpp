// Exchange: two envs connect, talk and part while allocations fail, and work afterwards.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "system/allocation/failing_heap.hpp"
#include "system/allocation/scenario.hpp"
#include "system/allocation/served_file.hpp"

namespace allocation {

template <Transport T>
class Exchange : Scenario {
public:
    explicit Exchange(const T& transport)
        : server_(std::in_place, config(), transport), client_(std::in_place, config(), transport),
          address_(server_->address()),
          local_(server_->template setupEndpoint<Service>(serviceName, &record_)),
          service_(client_->template lazyEndpointRef<Api>(address_, serviceName)),
          absent_(client_->template lazyEndpointRef<Api>(address_, "a-name-that-nobody-has")),
          watcher_(client_->template spawn<Watcher>(&record_)) {
        passenger_ = watcher_;
        server_->template spawn<Doorkeeper>(&record_);
    }

    // Returns whether every step went as it does with enough memory.
    bool run(const ServedFile& file) {
        const std::string fileUri = server_->fileServer().addFile(file.path);
        bool hasDownloaded = false;
        {
            const HeapMayFail mayFail;
            attempt([&] { client_->template setupEndpointRef<Api>(address_, serviceName); });
            sendAndAsk();
            hasDownloaded = attempt([&] { client_->download(fileUri, file.copy).get(); });
            watch();
        }
        const bool wentWell = hasDownloaded && record_.successes.get() == 6 && watches_ == 1;
        checkEnvsWork();
        {
            const HeapMayFail mayFail;
            disconnect();
        }
        checkRecord();
        CHECK(record_.watchesEnded.get() == watches_);
        file.checkAndRemoveCopy(hasDownloaded);
        return wentWell;
    }

private:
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
        awaitOutcomes();
    }

    void watch() {
        constexpr auto name = "one-that-is-watched";
        RpcEndpointRef<Api> own;
        if (!attempt([&] { own = server_->template setupEndpoint<Service>(name, &record_); })) {
            return;
        }
        attempt([&] {
            watcher_.askSync(Watch{client_->template lazyEndpointRef<Api>(address_, name)});
            ++watches_;
        });
        ask(service_, small);
        awaitOutcomes();
        server_->stop(own);
        record_.watchesEnded.await(watches_);
    }

    // The first few may still meet a connection that is breaking.
    void checkEnvsWork() {
        const std::uint32_t before = record_.successes.get();
        for (int tries = 0; tries < 8 && record_.successes.get() == before; ++tries) {
            ask(service_, large);
            awaitOutcomes();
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

    std::optional<BasicRpcEnv<CerealSerializer, T>> server_;
    std::optional<BasicRpcEnv<CerealSerializer, T>> client_;
    RpcAddress address_;
    RpcEndpointRef<Api> local_;
    RpcEndpointRef<Api> service_;
    RpcEndpointRef<Api> absent_;
    RpcEndpointRef<ProtocolOf<Watcher>> watcher_;
    std::uint32_t watches_ = 0;
};

} // namespace allocation
