// The simulated world: a fabric of hosts, and the processes that run on them.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <missive/detail/env/env_engine.hpp>
#include <missive/testing/sim_streams.hpp>
#include <missive/testing/world.hpp>

namespace missive::detail::sim {

class SimLife final : public Life {
public:
    SimLife(Fabric& fabric, std::shared_ptr<Process> process, const SimOptions& options)
        : fabric_(fabric), process_(std::move(process)), options_(options) {}

    const std::string& host() const noexcept override { return process_->host; }
    const std::string& name() const noexcept override { return process_->name; }
    Platform platform() override { return process_->platform(); }

    std::unique_ptr<Listener> listen(const RpcAddress& address) override {
        return std::make_unique<SimListener>(fabric_, process_, address.port);
    }
    std::unique_ptr<Stream> dial(const RpcAddress& address) override {
        return std::make_unique<SimStream>(fabric_.dial(process_, address));
    }

    void attach(Engine& engine) override {
        Runtime& runtime = EnvEngine<>::of(engine).runtime();
        runtime.reporter.onUncaught = options_.onUncaught;
        process_->runtime = &runtime;
    }
    void detach() noexcept override { process_->runtime = nullptr; }

    void pause() override { process_->pause(); }
    void resume() override { process_->resume(); }

    void stopReading() noexcept override { process_->hasStoppedReading = true; }
    void resumeReading() override {
        process_->hasStoppedReading = false;
        fabric_.forEachSocketOf(*process_, [](Socket& socket) { socket.proceed(); });
    }

    void crash(Engine& engine) override {
        process_->hasCrashed = true;
        fabric_.forEachSocketOf(*process_, [](Socket& socket) { socket.close(); });
        process_->resume();
        abandon(EnvEngine<>::of(engine).runtime(), EnvEngine<>::of(engine).network());
    }

    void resetConnections(const std::string& farHost) override {
        fabric_.forEachSocketOf(*process_, [&](Socket& socket) {
            if (socket.farHost == farHost) {
                socket.fail("the connection was reset");
            }
        });
    }

private:
    // A shutdown that is overdue from the start, and has nobody to report to.
    static void abandon(Runtime& runtime, Network& network) {
        runtime.config.onLog = [](LogLevel /*level*/, std::string_view /*line*/) {};
        runtime.config.onDeadLetter = [](const DeadLetter& /*letter*/) {};
        runtime.reporter.onUncaught = nullptr;
        runtime.isKilled = true;
        runtime.shutdown();
        runtime.stage = Stage::Overdue;
        network.cut();
        runtime.alarms.close();
        for (const auto& cell : runtime.registry.all()) {
            cell->interrupt();
        }
    }

    Fabric& fabric_;
    std::shared_ptr<Process> process_;
    const SimOptions& options_;
};

class SimWorld final : public World {
public:
    SimWorld(std::shared_ptr<Scheduler> scheduler, SimOptions options)
        : options_(std::move(options)), scheduler_(std::move(scheduler)),
          fabric_(*scheduler_, options_.latency, options_.socketBytes,
                  options_.keepsDiagram ? &diagram_ : nullptr) {}

    std::shared_ptr<Life> startLife(const std::string& host, const std::string& name) override {
        diagram_.participant(name);
        return std::make_shared<SimLife>(fabric_, std::make_shared<Process>(scheduler_, host, name),
                                         options_);
    }

    Link& link(const std::string& from, const std::string& to) override {
        return fabric_.link(from, to);
    }
    void alias(const std::string& name, const std::string& host) override {
        fabric_.alias(name, host);
    }

    void note(const std::string& first, const std::string& last, std::string_view what) override {
        if (options_.keepsDiagram) {
            diagram_.note(first, last, what);
        }
    }
    std::string diagram() const override { return diagram_.text(); }

private:
    SimOptions options_;
    std::shared_ptr<Scheduler> scheduler_;
    Diagram diagram_;
    Fabric fabric_;
};

template <class>
std::unique_ptr<World> makeWorld(const std::shared_ptr<Scheduler>& scheduler,
                                 const SimOptions& options) {
    return std::make_unique<SimWorld>(scheduler, options);
}

} // namespace missive::detail::sim
