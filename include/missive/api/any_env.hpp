// AnyEnv: the part of an env that does not depend on its serializer or its transport.
//
// Every env derives from it, so an add-on can take any of them without being a template.
// Threads: every member may be called from any.
// Ownership: it owns the engine. The derived env's destructor shuts that down.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <missive/detail/env/engine.hpp>
#include <missive/detail/typed/launch.hpp>

namespace missive {

class AnyEnv {
public:
    AnyEnv(const AnyEnv&) = delete;
    AnyEnv& operator=(const AnyEnv&) = delete;

    // Where peers reach this env. Throws InvalidAddress in client mode.
    RpcAddress address() const { return engine_->address(); }

    // This env as its peers see it.
    Peer peer() const { return engine_->peer(); }

    // The settings that it was made with.
    const RpcEnvConfig& config() const noexcept { return engine_->config(); }

    // False if it runs on the application's event loop, where a handler must not block.
    bool hasWorkers() const noexcept { return engine_->hasWorkers(); }

    // What an endpoint's env() gives. It may outlive the env.
    EnvHandle handle() const { return detail::Access::make<EnvHandle>(engine_->dispatcher()); }

    // With deferAccept, lets in the peers that have been waiting.
    void startAccepting() const { engine_->startAccepting(); }

    // As BasicRpcEnv's, for a protocol whose messages and replies are all SelfEncoding.

    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setupEndpoint(std::string_view name, Args&&... args) const {
        return setUpWith<detail::OwnBytes, E>(name, std::forward<Args>(args)...);
    }

    template <AnyProtocol P>
    RpcEndpointRef<P> lazyEndpointRef(const RpcAddress& address, std::string_view name) const {
        return lazyRefWith<detail::OwnBytes, P>(address, name);
    }

    // Sets up an endpoint without a name. Options come first, then the constructor's arguments.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> spawn(Args&&... args) const {
        return detail::launch<E>(engine_->dispatcher(), {}, std::forward<Args>(args)...);
    }

    // Returns at once. The endpoint handles what it has accepted, then runs onStop.
    void stop(const AnyRef& ref) const { handle().stop(ref); }

    Metrics metrics() const { return detail::metricsOf(*engine_); }

    // Starts the shutdown and returns at once. Any thread or handler may call it, again and again.
    void shutdown() const { engine_->dispatcher().shutdown(); }

    // Whether the shutdown has finished.
    bool isTerminated() const noexcept { return engine_->isTerminated(); }

    // Waits for that. Throws WouldDeadlock on a thread that the shutdown needs.
    void awaitTermination() const { engine_->awaitTermination(); }

protected:
    explicit AnyEnv(std::unique_ptr<detail::Engine> engine) noexcept : engine_(std::move(engine)) {}
    ~AnyEnv() = default;

    detail::Engine& engine() const noexcept { return *engine_; }

    template <Serializer S, Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setUpWith(std::string_view name, Args&&... args) const {
        engine_->checkName(name);
        return detail::launch<E>(
            engine_->dispatcher(),
            {.name = std::string(name), .decoders = &detail::decodersFor<S>(ProtocolOf<E>())},
            std::forward<Args>(args)...);
    }

    template <Serializer S, AnyProtocol P>
    RpcEndpointRef<P> lazyRefWith(const RpcAddress& address, std::string_view name) const {
        return detail::Access::make<RpcEndpointRef<P>>(
            engine_->targetAt({address, std::string(name)}, detail::encodersFor<S>(P())));
    }

private:
    const std::unique_ptr<detail::Engine> engine_;
};

} // namespace missive
