// BasicRpcEnv: hosts endpoints, and connects them to those of other envs.
//
// Threads: every member may be called from any. The destructor shuts down and waits.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/options.hpp>
#include <missive/api/ref_codec.hpp>
#include <missive/detail/env/engine.hpp>

#if !defined(MISSIVE_SEPARATE_COMPILATION)
#include <missive/detail/env/env_engine.hpp>
#include <missive/detail/env/pool_platform.hpp>
#endif

namespace missive {

template <Serializer S, Transport T>
class BasicRpcEnv {
public:
    // Throws InvalidConfig or BindFailed. Without a port the env is in client mode.
    BasicRpcEnv() : BasicRpcEnv(RpcEnvConfig()) {}
    explicit BasicRpcEnv(RpcEnvConfig config, T transport = T())
        : BasicRpcEnv(detail::OwnPool(), std::move(config), std::move(transport)) {}

    // No temporary binds to a volatile reference, so `RpcEnv env({})` can only mean a config.
    BasicRpcEnv(const volatile BasicRpcEnv&) = delete;
    BasicRpcEnv& operator=(const BasicRpcEnv&) = delete;

    // Runs on something else than threads of its own; see <missive/asio.hpp>.
    template <detail::PlatformSource Source>
    explicit BasicRpcEnv(const Source& source, RpcEnvConfig config = {}, T transport = T())
        : engine_(detail::startEngine(
              std::move(config),
              [&source](const RpcEnvConfig& checked) { return source.makePlatform(checked); },
              {S::name, std::make_shared<detail::TransportAdapter<T>>(std::move(transport))})) {}

    ~BasicRpcEnv() { engine_->close(); }

    // Where peers reach this env. Throws InvalidAddress in client mode.
    RpcAddress address() const { return engine_->address(); }

    // This env as its peers see it.
    Peer peer() const { return engine_->peer(); }

    // With deferAccept, lets in the peers that have been waiting.
    void startAccepting() const { engine_->startAccepting(); }

    // Returns without waiting for onStart. Options come first, then the constructor's arguments.
    // Throws NameTaken or EnvStopped.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setupEndpoint(std::string_view name, Args&&... args) const {
        engine_->checkName(name);
        return detail::launch<E>(
            engine_->dispatcher(),
            {.name = std::string(name), .decoders = &detail::decodersFor<S>(ProtocolOf<E>())},
            std::forward<Args>(args)...);
    }

    // The same for an endpoint without a name.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> spawn(Args&&... args) const {
        return detail::launch<E>(engine_->dispatcher(), {}, std::forward<Args>(args)...);
    }

    // Returns at once. The endpoint handles what it has accepted, then runs onStop.
    void stop(const detail::AnyRef& ref) const {
        detail::Access::make<EnvHandle>(engine_->dispatcher()).stop(ref);
    }

    // These ask the other env whether the endpoint exists. A malformed address throws at once.

    template <AnyProtocol P>
    RpcEndpointRef<P> setupEndpointRef(const RpcAddress& address, std::string_view name,
                                       const LookupOptions& options = {}) const {
        return asyncSetupEndpointRef<P>(address, name, options).get();
    }

    template <AnyProtocol P>
    RpcEndpointRef<P> setupEndpointRefByURI(std::string_view uri,
                                            const LookupOptions& options = {}) const {
        return asyncSetupEndpointRefByURI<P>(uri, options).get();
    }

    template <AnyProtocol P>
    Future<RpcEndpointRef<P>> asyncSetupEndpointRef(const RpcAddress& address,
                                                    std::string_view name,
                                                    const LookupOptions& options = {}) const {
        return lookUp<P>({address, std::string(name)}, options);
    }

    template <AnyProtocol P>
    Future<RpcEndpointRef<P>> asyncSetupEndpointRefByURI(std::string_view uri,
                                                         const LookupOptions& options = {}) const {
        return lookUp<P>(RpcEndpointAddress::fromUrl(uri), options);
    }

    // Unchecked: it connects on first use.
    template <AnyProtocol P>
    RpcEndpointRef<P> lazyEndpointRef(const RpcAddress& address, std::string_view name) const {
        return detail::Access::make<RpcEndpointRef<P>>(
            engine_->targetAt({address, std::string(name)}, detail::encodersFor<S>(P())));
    }

    // Throws InvalidAddress in client mode.
    FileServer& fileServer() const { return detail::fileServerOf(*engine_); }

    // A malformed URI throws at once; everything else, at the first read.
    FileChannel openChannel(std::string_view uri) const {
        return detail::openChannelOn(*engine_, uri);
    }

    // Copies a served file to `path`, whole or not at all. A malformed URI throws at once.
    Future<void> download(std::string_view uri, const FilePath& path,
                          OnProgress onProgress = {}) const {
        return detail::downloadOn(*engine_, uri, path, std::move(onProgress));
    }

    Metrics metrics() const { return detail::metricsOf(*engine_); }

    // Starts the shutdown and returns at once. Any thread or handler may call it, again and again.
    void shutdown() const { engine_->dispatcher().shutdown(); }

    // Whether the shutdown has finished.
    bool isTerminated() const noexcept { return engine_->isTerminated(); }

    // Waits for that. Throws WouldDeadlock on a thread that the shutdown needs.
    void awaitTermination() const { engine_->awaitTermination(); }

protected:
    detail::Engine& engine() const noexcept { return *engine_; }

private:
    template <class P>
    Future<RpcEndpointRef<P>> lookUp(RpcEndpointAddress where, const LookupOptions& options) const {
        using Ref = RpcEndpointRef<P>;
        const auto encoders = detail::encodersFor<S>(P());
        const auto result =
            detail::make<detail::LookupResult<Ref>>(*engine_->targetAt(std::move(where), encoders));
        engine_->lookUp(result->pending(), encoders, options);
        return detail::Access::make<Future<Ref>>(result);
    }

    const std::unique_ptr<detail::Engine> engine_;
};

} // namespace missive
