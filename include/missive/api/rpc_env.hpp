// BasicRpcEnv: hosts endpoints, and connects them to those of other envs. AnyEnv has the members
// that do not depend on the two policies.
//
// Threads: every member may be called from any. The destructor shuts down and waits.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include <missive/addons/files/files.hpp>
#include <missive/api/any_env.hpp>
#include <missive/api/ref_codec.hpp>

#if !defined(MISSIVE_SEPARATE_COMPILATION)
#include <missive/addons/files/files_impl.hpp>
#include <missive/detail/env/env_engine.hpp>
#include <missive/detail/env/pool_platform.hpp>
#endif

namespace missive {

// Something for an env to run on in place of its own threads, such as the result of runOn().
template <class T>
concept PlatformSource = requires(const T& source, const RpcEnvConfig& config) {
    detail::Access::makePlatform(source, config);
};

template <Serializer S, Transport T>
class BasicRpcEnv : public AnyEnv {
public:
    // Throws InvalidConfig or BindFailed. Without a port the env is in client mode.
    BasicRpcEnv() : BasicRpcEnv(RpcEnvConfig()) {}
    explicit BasicRpcEnv(const RpcEnvConfig& config, T transport = T())
        : BasicRpcEnv(detail::OwnPool(), config, std::move(transport)) {}

    // No temporary binds to a volatile reference, so `RpcEnv env({})` can only mean a config.
    BasicRpcEnv(const volatile BasicRpcEnv&) = delete;
    BasicRpcEnv& operator=(const BasicRpcEnv&) = delete;

    // Runs on something else than threads of its own; see <missive/asio.hpp>.
    template <PlatformSource Source>
    explicit BasicRpcEnv(const Source& source, const RpcEnvConfig& config = {}, T transport = T())
        : AnyEnv(detail::startEngine(
              config,
              [&source](const RpcEnvConfig& checked) {
                  return detail::Access::makePlatform(source, checked);
              },
              {S::name, detail::make<detail::TransportAdapter<T>>(std::move(transport))})) {}

    ~BasicRpcEnv() { engine().close(); }

    // Returns without waiting for onStart. Options come first, then the constructor's arguments.
    // Throws NameTaken or EnvStopped.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> setupEndpoint(std::string_view name, Args&&... args) const {
        return setUpWith<S, E>(name, std::forward<Args>(args)...);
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
        return lazyRefWith<S, P>(address, name);
    }

    // Throws InvalidAddress in client mode.
    FileServer& fileServer() const { return detail::fileServerOf(*this, fileServer_); }

    // A malformed URI throws at once; everything else, at the first read.
    FileChannel openChannel(std::string_view uri) const {
        return detail::openChannelOn(*this, uri);
    }

    // Copies a served file to `path`, whole or not at all. A malformed URI throws at once.
    Future<void> download(std::string_view uri, const FilePath& path,
                          OnProgress onProgress = {}) const {
        return detail::downloadOn(*this, uri, path, std::move(onProgress));
    }

private:
    template <class P>
    Future<RpcEndpointRef<P>> lookUp(RpcEndpointAddress where, const LookupOptions& options) const {
        using Ref = RpcEndpointRef<P>;
        const auto encoders = detail::encodersFor<S>(P());
        const auto result =
            detail::make<detail::LookupResult<Ref>>(*engine().targetAt(std::move(where), encoders));
        engine().lookUp(result->pending(), encoders, options);
        return detail::Access::make<Future<Ref>>(result);
    }

    mutable detail::FileServerSlot fileServer_;
};

} // namespace missive
