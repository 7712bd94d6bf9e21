// EnvCore: the part of an env that does not depend on its policies. It wires the layers together.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <missive/core/allocation.hpp>
#include <missive/dispatch/shutdown.hpp>
#include <missive/dispatch/termination.hpp>
#include <missive/env/platform.hpp>
#include <missive/env/settings.hpp>
#include <missive/env/survey.hpp>
#include <missive/remote/connection_writer.hpp>
#include <missive/remote/file_download.hpp>
#include <missive/remote/file_server.hpp>
#include <missive/remote/network_accept.hpp>
#include <missive/remote/network_claims.hpp>
#include <missive/remote/network_end.hpp>
#include <missive/remote/verifier.hpp>

namespace missive::detail {

class EnvCore {
public:
    EnvCore(const EnvCore&) = delete;
    EnvCore& operator=(const EnvCore&) = delete;

    // Where peers reach this env. Throws InvalidAddress in client mode.
    RpcAddress address() const {
        if (!runtime_->self.address) {
            throw RpcError(Errc::InvalidAddress,
                           join({"\"", printable(runtime_->config.name),
                                 "\" is in client mode and has no address; give it a port"}));
        }
        return *runtime_->self.address;
    }

    // This env as its peers see it.
    Peer peer() const { return runtime_->self; }

    // With deferAccept, lets in the peers that have been waiting.
    void startAccepting() const {
        if (runtime_->self.address && !runtime_->isInherited()) {
            network_->startAccepting();
        }
    }

    // Sets up an endpoint without a name. Options come first, then the constructor's arguments.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> spawn(Args&&... args) const {
        return launch<E>(*runtime_, {}, std::forward<Args>(args)...);
    }

    // Returns at once. The endpoint handles what it has accepted, then runs onStop.
    void stop(const AnyRef& ref) const { Access::make<EnvHandle>(*runtime_).stop(ref); }

    // Starts the shutdown and returns at once. Any thread or handler may call it, again and again.
    void shutdown() const { runtime_->shutdown(); }

    // Whether the shutdown has finished.
    bool isTerminated() const noexcept { return termination_->isOver(); }

    // Waits for that. Throws WouldDeadlock on a thread that the shutdown needs.
    void awaitTermination() const {
        if (!isTerminated() && isNeededHere()) {
            throw RpcError(Errc::WouldDeadlock,
                           "a handler, callback or hook cannot wait for the end of its own env");
        }
        termination_->await();
    }

    Metrics metrics() const { return survey(*runtime_, *network_); }

    // These three are templates so that a program without files does not compile them.

    // Throws InvalidAddress in client mode.
    template <Endpoint E = FileEndpoint>
    FileServer& fileServer() const {
        runtime_->throwIfInherited();
        const std::lock_guard guard(fileServerMutex_);
        if (!fileServer_) {
            fileServer_ = startFileServer<E>(*runtime_, address());
        }
        return *fileServer_;
    }

    // A malformed URI throws at once; everything else, at the first read.
    template <class Channel = FileChannel>
    Channel openChannel(std::string_view uri) const {
        return Access::make<Channel>(*network_, FileUri::parse(uri));
    }

    // Copies a served file to `path`, whole or not at all. A malformed URI throws at once.
    template <class Job = Download<>>
    Future<void> download(std::string_view uri, const FilePath& path,
                          OnProgress onProgress = {}) const {
        return Job::start(*network_, FileUri::parse(uri), path, std::move(onProgress));
    }

protected:
    using Dial = decltype(Network::Io::dial);
    using ListenOn = std::function<std::unique_ptr<Listener>(const IoExecutor&, const RpcAddress&,
                                                             const RpcEnvConfig&)>;

    EnvCore(RpcEnvConfig config, Platform platform, std::string_view serializer, Dial dial,
            const ListenOn& listen)
        : runtime_(make<EnvDispatcher>(std::move(config), platform.driver, platform.envId)) {
        runtime_->nameKey = platform.nameKey;
        Network::Io io{platform.executor, std::move(dial), platform.activate, nullptr};
        if (const RpcEnvConfig& settings = runtime_->config; settings.port) {
            io.listener = bindPort(settings, [&](const RpcAddress& address) {
                return listen(platform.executor, address, settings);
            });
            runtime_->self.address = {settings.advertiseAddress, io.listener->port()};
        }
        network_ = make<Network>(*runtime_, serializer, std::move(io));
        termination_ = std::make_shared<Termination>(*runtime_);
        runtime_->driver->start([runtime = runtime_] { runtime->alarms.tick(); });
        // From here on nothing may throw: the env runs, and only the destructor would end it.
        runtime_->onShutdown([runtime = runtime_, network = network_, termination = termination_] {
            Shutdown::begin(*runtime, {[network](auto done) { network->flush(std::move(done)); },
                                       [network] { network->cut(); },
                                       [network] { network->releaseSenders(); },
                                       [termination] { termination->announce(); }});
        });
        if (runtime_->self.address) {
            retrying([this] { Verifier::setUp(*runtime_); });
        }
        if (!runtime_->config.deferAccept) {
            startAccepting();
        }
    }

    ~EnvCore() {
        shutdown();
        if (!runtime_->isInherited() && isNeededHere()) {
            termination_->finishElsewhere();
        } else {
            termination_->await();
        }
        runtime_->reporter.dropHooks();
    }

    Runtime& runtime() const noexcept { return *runtime_; }
    Network& network() const noexcept { return *network_; }

    static Setup namedSetup(std::string_view name, const DecoderTable& decoders) {
        checkEndpointName(name);
        if (name.starts_with(unnamedPrefix)) {
            throw RpcError(Errc::NameTaken,
                           join({"names that begin with ", unnamedPrefix, " are reserved"}));
        }
        return {.name = std::string(name), .decoders = &decoders};
    }

    Ptr<Target> targetAt(RpcEndpointAddress where, std::span<const EncoderRow> encoders) const {
        if (!where.address) {
            throw RpcError(Errc::InvalidAddress,
                           join({where.toUrl(), " cannot be looked up: its env is in client mode, "
                                                "and is reached only through refs that it sends"}));
        }
        where.address->host = normalizeHost(where.address->host);
        return targetFor(*network_, {{0, std::move(where.address)}, std::move(where.name)},
                         encoders);
    }

private:
    bool isNeededHere() const noexcept {
        const Cell* const cell = currentCell();
        return runtime_->driver->needsThisThread() || !currentContext.mayBlock ||
               (cell != nullptr && &cell->runtime() == runtime_.get());
    }

    Ptr<Runtime> runtime_;
    Ptr<Network> network_;
    std::shared_ptr<Termination> termination_;

    mutable std::mutex fileServerMutex_;
    mutable std::shared_ptr<FileServer> fileServer_; // from its first use on
};

} // namespace missive::detail
