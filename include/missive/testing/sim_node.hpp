// SimNode: a simulated process with an env in it, which can be paused, crashed and restarted.
//
// `node->` is the env. Nodes with the same host name share a machine: its loopback address, its
// ports and its links. The destructor shuts the env down, and runs the simulation until it has.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/rpc_env.hpp>
#include <missive/serializer/cereal_serializer.hpp>
#include <missive/testing/simulator.hpp>

namespace missive {

template <Serializer S>
using BasicSimEnv = BasicRpcEnv<S, detail::sim::SimTransport>;

template <class S>
class BasicSimNode : public detail::sim::Node {
public:
    using Env = BasicSimEnv<S>;

    // The env's name and advertised address default to the host. `boot` runs at every start.
    BasicSimNode(Simulator& simulator, std::string_view host, RpcEnvConfig config = {},
                 std::function<void(Env&)> boot = {})
        : simulator_(simulator), config_(std::move(config)), boot_(std::move(boot)) {
        const std::string machine = detail::normalizeHost(host);
        if (config_.name == RpcEnvConfig{.threads = 1}.name) {
            config_.name = machine;
        }
        if (config_.advertiseAddress.empty()) {
            config_.advertiseAddress = machine;
        }
        start(machine);
    }
    BasicSimNode(const BasicSimNode&) = delete;
    BasicSimNode& operator=(const BasicSimNode&) = delete;
    ~BasicSimNode() { life_->resume(); }

    // These throw EnvStopped between a crash and the restart.
    Env& operator*() const {
        if (!env_) {
            throw RpcError(Errc::EnvStopped,
                           detail::join({"\"", detail::printable(name()), "\" has crashed"}));
        }
        return *env_;
    }
    Env* operator->() const { return &**this; }

    bool isRunning() const noexcept { return env_ && !env_->isTerminated(); }

    // As by SIGSTOP and SIGCONT: nothing runs, while the clock goes on and the sockets fill.
    void pause() {
        simulator_.note(*this, *this, "pause");
        life_->pause();
    }
    void resume() {
        simulator_.note(*this, *this, "resume");
        life_->resume();
    }

    // The env goes on working and writing, but nothing that is sent to it gets in.
    void stopReading() noexcept { life_->stopReading(); }
    void resumeReading() { life_->resumeReading(); }

    // As by SIGKILL: its sockets close, with no goodbye, and what is queued is never handled.
    // No hook or callback runs. Destructors do, so that nothing leaks, unheard by other nodes.
    void crash() {
        if (!env_) {
            return;
        }
        if (isRunning()) {
            simulator_.note(*this, *this, "crash");
        }
        life_->crash(env_->engine());
        env_.reset();
    }

    // Starts a new env with the same settings and port, crashing the old one if it still runs.
    void restart() {
        crash();
        simulator_.note(*this, *this, "restart");
        start(host());
    }

private:
    class AttachedEnv final : public Env {
    public:
        AttachedEnv(const detail::sim::SimTransport& transport, const RpcEnvConfig& config)
            : Env(transport, config, transport), life_(transport.life) {
            life_->attach(engine());
        }
        ~AttachedEnv() { life_->detach(); }

        using Env::engine;

    private:
        std::shared_ptr<detail::sim::Life> life_;
    };

    void start(const std::string& machine) {
        life_ = simulator_.world_->startLife(machine, config_.name);
        env_ = std::make_unique<AttachedEnv>(detail::sim::SimTransport{life_}, config_);
        if (config_.port) {
            config_.port = env_->address().port;
        }
        if (boot_) {
            boot_(*env_);
        }
    }

    Simulator& simulator_;
    RpcEnvConfig config_;
    std::function<void(Env&)> boot_;
    std::unique_ptr<AttachedEnv> env_;
};

using SimNode = BasicSimNode<CerealSerializer>;
using SimEnv = SimNode::Env;

} // namespace missive
