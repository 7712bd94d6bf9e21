// BasicRpcEnv: hosts endpoints, and connects them to those of other envs.
//
// Threads: every member may be called from any. The destructor shuts down and waits.
// See env_core.hpp for the members that do not depend on the policies.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <missive/env/env_core.hpp>

namespace missive {

template <Serializer S, Transport T>
class BasicRpcEnv : public detail::EnvCore {
public:
    // Throws InvalidConfig or BindFailed. Without a port the env is in client mode.
    BasicRpcEnv() : BasicRpcEnv(RpcEnvConfig()) {}
    explicit BasicRpcEnv(RpcEnvConfig config, T transport = T())
        : BasicRpcEnv(detail::OwnPool(), std::move(config), std::move(transport)) {}

    // No temporary binds to a volatile reference, so `RpcEnv env({})` can only mean a config.
    BasicRpcEnv(const volatile BasicRpcEnv&) = delete;

    // Runs on something else than threads of its own; see <missive/asio.hpp>.
    template <detail::PlatformSource Source>
    explicit BasicRpcEnv(const Source& source, RpcEnvConfig config = {}, T transport = T())
        : BasicRpcEnv(std::make_shared<T>(std::move(transport)), detail::checked(std::move(config)),
                      source) {}

    // Returns without waiting for onStart. Options come first, then the constructor's arguments.
    // Throws NameTaken or EnvStopped.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setupEndpoint(std::string_view name, Args&&... args) const {
        return detail::launch<E>(runtime(),
                                 namedSetup(name, detail::decodersFor<S>(ProtocolOf<E>())),
                                 std::forward<Args>(args)...);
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
            targetAt({address, std::string(name)}, detail::encodersFor<S>(P())));
    }

private:
    template <class Source>
    BasicRpcEnv(const std::shared_ptr<T>& transport, const RpcEnvConfig& config,
                const Source& source)
        : EnvCore(
              config, source.makePlatform(config), S::name,
              [transport](const IoExecutor& executor, const RpcAddress& address) {
                  return transport->dial(executor, address);
              },
              [&](const IoExecutor& executor, const RpcAddress& address,
                  const RpcEnvConfig& settings) {
                  return transport->listen(executor, address, settings);
              }) {}

    template <class P>
    Future<RpcEndpointRef<P>> lookUp(RpcEndpointAddress where, const LookupOptions& options) const {
        using Ref = RpcEndpointRef<P>;
        const auto encoders = detail::encodersFor<S>(P());
        const auto result =
            detail::make<detail::LookupResult<Ref>>(*targetAt(std::move(where), encoders));
        const auto found = [](detail::Promise& promise, detail::Ptr<detail::Target> target) {
            static_cast<detail::PromiseOf<Ref>&>(promise).fulfil(
                detail::Access::make<Ref>(std::move(target)));
        };
        std::make_shared<detail::Lookup>(network(), encoders, options, result, result->cancellation,
                                         found)
            ->attempt();
        return detail::Access::make<Future<Ref>>(result);
    }
};

} // namespace missive
