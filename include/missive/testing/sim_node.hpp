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

#include <missive/env/rpc_env.hpp>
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
        simulator_.diagram_.participant(config_.name);
        start(machine);
    }
    BasicSimNode(const BasicSimNode&) = delete;
    BasicSimNode& operator=(const BasicSimNode&) = delete;
    ~BasicSimNode() { process_->resume(); }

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
        process_->pause();
    }
    void resume() {
        simulator_.note(*this, *this, "resume");
        process_->resume();
    }

    // The env goes on working and writing, but nothing that is sent to it gets in.
    void stopReading() noexcept { process_->isDeaf = true; }
    void resumeReading() {
        process_->isDeaf = false;
        simulator_.fabric_.forEachSocketOf(*process_, [](auto& socket) { socket.proceed(); });
    }

    // As by SIGKILL: its sockets close, with no goodbye, and what is queued is never handled.
    // No hook or callback runs. Destructors do, so that nothing leaks, unheard by other nodes.
    void crash() {
        if (!env_) {
            return;
        }
        if (isRunning()) {
            simulator_.note(*this, *this, "crash");
        }
        process_->hasCrashed = true;
        simulator_.fabric_.forEachSocketOf(*process_, [](auto& socket) { socket.close(); });
        process_->resume();
        env_->abandon();
        env_.reset();
    }

    // Starts a new env with the same settings and port, crashing the old one if it still runs.
    void restart() {
        crash();
        simulator_.note(*this, *this, "restart");
        start(host());
    }

private:
    class Life final : public Env {
    public:
        Life(const detail::sim::SimTransport& transport, const RpcEnvConfig& config,
             const SimOptions& options)
            : Env(transport, config, transport), process_(transport.process) {
            process_->runtime = &this->runtime();
            this->runtime().reporter.onUncaught = options.onUncaught;
        }
        ~Life() { process_->runtime = nullptr; }

        // A shutdown that is overdue from the start, and has nobody to report to.
        void abandon() {
            detail::Runtime& runtime = this->runtime();
            runtime.config.onLog = [](LogLevel /*level*/, std::string_view /*line*/) {};
            runtime.config.onDeadLetter = [](const DeadLetter& /*letter*/) {};
            runtime.reporter.onUncaught = nullptr;
            runtime.isKilled = true;
            runtime.shutdown();
            runtime.stage = detail::Stage::Overdue;
            this->network().cut();
            runtime.alarms.close();
            for (const auto& cell : runtime.registry.census().living) {
                cell->interruptWait();
            }
        }

    private:
        std::shared_ptr<detail::sim::Process> process_;
    };

    void start(const std::string& machine) {
        process_ =
            std::make_shared<detail::sim::Process>(simulator_.scheduler_, machine, config_.name);
        env_ = std::make_unique<Life>(detail::sim::SimTransport{&simulator_.fabric_, process_},
                                      config_, simulator_.options_);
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
    std::unique_ptr<Life> env_;
};

using SimNode = BasicSimNode<CerealSerializer>;
using SimEnv = SimNode::Env;

} // namespace missive
