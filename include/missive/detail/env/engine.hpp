// Engine: all of an env that does not depend on its policies, as AnyEnv sees it.
//
// It is abstract, and made by a seam, so that it can be compiled apart; see src.hpp.
// Threads: any.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include <missive/api/config.hpp>
#include <missive/api/lookup.hpp>
#include <missive/api/metrics.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/env/platform.hpp>
#include <missive/detail/typed/codecs.hpp>
#include <missive/transport/abstract_transport.hpp>

namespace missive::detail {

class Engine {
public:
    Engine() = default;
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    virtual ~Engine() = default;

    virtual EnvServices& dispatcher() const noexcept = 0;
    virtual RpcAddress address() const = 0;
    virtual Peer peer() const = 0;
    virtual const RpcEnvConfig& config() const noexcept = 0;
    virtual bool hasWorkers() const noexcept = 0;
    virtual void startAccepting() = 0;

    // Throws for a name that the user may not give to an endpoint.
    virtual void checkName(std::string_view name) const = 0;

    virtual Ptr<Target> targetAt(RpcEndpointAddress where,
                                 std::span<const EncoderRow> encoders) const = 0;
    virtual void lookUp(PendingLookup pending, std::span<const EncoderRow> encoders,
                        const LookupOptions& options) = 0;

    virtual bool isTerminated() const noexcept = 0;
    virtual void awaitTermination() const = 0;

    // Shuts down, and waits unless the shutdown needs this thread. Call it before the destructor,
    // since handlers may use the env until then.
    virtual void close() noexcept = 0;
};

// An env's policies, without their types.
struct Policies {
    std::string_view serializer;
    Ptr<AbstractTransport> transport;
};

using MakePlatform = Function<Platform(const RpcEnvConfig&)>;

// Seams. metricsOf() is no member, so that a program which does not call it does not compile it.

// Throws InvalidConfig or BindFailed.
template <class = void>
std::unique_ptr<Engine> startEngine(const RpcEnvConfig& config, const MakePlatform& makePlatform,
                                    const Policies& policies);
template <class = void>
Metrics metricsOf(Engine& engine);

} // namespace missive::detail
