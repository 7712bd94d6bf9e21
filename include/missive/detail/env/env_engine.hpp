// EnvEngine: wires the layers of an env together.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/cold.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/env/engine.hpp>
#include <missive/detail/env/settings.hpp>
#include <missive/detail/env/shutdown.hpp>
#include <missive/detail/env/survey.hpp>
#include <missive/detail/env/termination.hpp>
#include <missive/detail/net/lookup.hpp>
#include <missive/detail/net/network.hpp>

namespace missive::detail {

// A template only so that its code is compiled where an env is made, and nowhere else.
template <class Unused = void>
class EnvEngine final : public Engine {
public:
    [[gnu::cold]] EnvEngine(RpcEnvConfig&& config, const Platform& platform,
                            const Policies& policies)
        : runtime_(make<EnvDispatcher>(std::move(config), platform.driver, platform.envId)) {
        runtime_->nameKey = platform.nameKey;
        std::unique_ptr<Listener> listener;
        if (const RpcEnvConfig& settings = runtime_->config; settings.port) {
            listener = bindPort(settings, *policies.transport, platform.executor);
            runtime_->self.address = {settings.advertiseAddress, listener->port()};
        }
        network_ =
            make<Network>(*runtime_, policies.serializer,
                          IoQueue::Io{platform.executor, policies.transport, platform.activate},
                          std::move(listener));
        termination_ = make<Termination>(*runtime_);
        runtime_->driver->start([runtime = runtime_] { runtime->alarms.tick(); });
        // From here on nothing may throw: the env runs, and only close() would end it.
        runtime_->onShutdown(
            [shutdown = make<Shutdown>(*network_, *termination_)] { shutdown->begin(); });
        if (runtime_->self.address) {
            retrying([this] { Verifier::setUp(*runtime_); });
        }
        if (!runtime_->config.deferAccept) {
            EnvEngine::startAccepting();
        }
    }

    [[gnu::cold]] static std::unique_ptr<Engine>
    start(const RpcEnvConfig& given, const MakePlatform& makePlatform, const Policies& policies) {
        RpcEnvConfig config = given;
        checkAndComplete(config);
        const Platform platform = makePlatform(config);
        return std::unique_ptr<Engine>(new EnvEngine(std::move(config), platform, policies));
    }

    static EnvEngine& of(Engine& engine) noexcept { return static_cast<EnvEngine&>(engine); }

    Runtime& runtime() const noexcept { return *runtime_; }
    Network& network() const noexcept { return *network_; }
    EnvServices& dispatcher() const noexcept override { return *runtime_; }

    [[gnu::cold]] RpcAddress address() const override {
        if (!runtime_->self.address) {
            throw RpcError(Errc::InvalidAddress,
                           join({"\"", printable(runtime_->config.name),
                                 "\" is in client mode and has no address; give it a port"}));
        }
        return *runtime_->self.address;
    }

    [[gnu::cold]] Peer peer() const override { return runtime_->self; }
    const RpcEnvConfig& config() const noexcept override { return runtime_->config; }
    bool hasWorkers() const noexcept override { return runtime_->driver->hasThreads(); }

    [[gnu::cold]] void startAccepting() override {
        if (runtime_->self.address && !runtime_->isInherited()) {
            network_->startAccepting();
        }
    }

    [[gnu::cold]] void checkName(std::string_view name) const override {
        checkEndpointName(name);
        if (name.starts_with(unnamedPrefix)) {
            throw RpcError(Errc::NameTaken,
                           join({"names that begin with ", unnamedPrefix, " are reserved"}));
        }
    }

    [[gnu::cold]] Ptr<Target> targetAt(RpcEndpointAddress where,
                                       std::span<const EncoderRow> encoders) const override {
        if (!where.address) {
            throw RpcError(Errc::InvalidAddress,
                           join({where.toUrl(), " cannot be looked up: its env is in client mode, "
                                                "and is reached only through refs that it sends"}));
        }
        where.address->host = normalizeHost(where.address->host);
        return targetFor(*network_, {Peer{0, where.address}, where.name}, encoders);
    }

    [[gnu::cold]] void lookUp(PendingLookup pending, std::span<const EncoderRow> encoders,
                              const LookupOptions& options) override {
        make<Lookup>(*network_, encoders, options, std::move(pending))->attempt();
    }

    bool isTerminated() const noexcept override { return termination_->isOver(); }

    [[gnu::cold]] void awaitTermination() const override {
        if (!isTerminated() && isNeededHere()) {
            throw RpcError(Errc::WouldDeadlock,
                           "a handler, callback or hook cannot wait for the end of its own env");
        }
        termination_->await();
    }

    [[gnu::cold]] void close() noexcept override {
        runtime_->shutdown();
        if (!runtime_->isInherited() && isNeededHere()) {
            termination_->finishElsewhere();
        } else {
            termination_->await();
        }
        runtime_->reporter.dropHooks();
    }

private:
    bool isNeededHere() const noexcept {
        const Actor* const caller = currentContext.actor;
        return runtime_->driver->needsThisThread() || !currentContext.mayBlock ||
               (caller != nullptr && &caller->dispatcher() == runtime_.get());
    }

    Ptr<Runtime> runtime_;
    Ptr<Network> network_;
    Ptr<Termination> termination_;
};

template <class Unused>
std::unique_ptr<Engine> startEngine(const RpcEnvConfig& config, const MakePlatform& makePlatform,
                                    const Policies& policies) {
    return callCold(EnvEngine<Unused>::start, config, makePlatform, policies);
}

template <class Unused>
Metrics metricsOf(Engine& engine) {
    const EnvEngine<Unused>& env = EnvEngine<Unused>::of(engine);
    return callCold(survey<Unused>, env.runtime(), env.network());
}

} // namespace missive::detail
