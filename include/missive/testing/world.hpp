// SimOptions, and the simulated network and its processes as Simulator and SimNode see them.
//
// They are abstract, and made by a seam, so that they can be compiled apart; see src.hpp.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <missive/detail/env/engine.hpp>
#include <missive/testing/link.hpp>
#include <missive/testing/scheduler.hpp>

namespace missive {

struct SimOptions {
    std::uint64_t seed = detail::sim::chosenSeed().value_or(1);
    Duration latency = std::chrono::microseconds(100); // one way; the seed adds up to half
    std::size_t socketBytes = std::size_t{256} << 10U; // unread or under way, per direction
    Duration patience = std::chrono::hours(1);         // a wait this long is taken for a deadlock
    bool keepsDiagram = false;

    // Gets each exception of a handler, hook, timer or callback that no onError has taken, with a
    // line that says whose it was. Record the test's failure in it.
    std::function<void(const std::string& line, const std::exception_ptr& error)> onUncaught{};
};

namespace detail::sim {

// One life of a node, from its start to its crash or its end.
class Life {
public:
    Life() = default;
    Life(const Life&) = delete;
    Life& operator=(const Life&) = delete;
    virtual ~Life() = default;

    virtual std::unique_ptr<Listener> listen(const RpcAddress& address) = 0;
    virtual std::unique_ptr<Stream> dial(const RpcAddress& address) = 0;

    virtual const std::string& host() const noexcept = 0;
    virtual const std::string& name() const noexcept = 0;
    virtual Platform platform() = 0;

    // The env that runs on it, for as long as that is whole.
    virtual void attach(Engine& engine) = 0;
    virtual void detach() noexcept = 0;

    virtual void pause() = 0;
    virtual void resume() = 0;
    virtual void stopReading() noexcept = 0;
    virtual void resumeReading() = 0;
    virtual void crash(Engine& engine) = 0;

    // Its connections with that host fail, on this side alone.
    virtual void resetConnections(const std::string& farHost) = 0;
};

class World {
public:
    World() = default;
    World(const World&) = delete;
    World& operator=(const World&) = delete;
    virtual ~World() = default;

    virtual std::shared_ptr<Life> startLife(const std::string& host, const std::string& name) = 0;

    // The links between two hosts, one way.
    virtual Link& link(const std::string& from, const std::string& to) = 0;
    virtual void alias(const std::string& name, const std::string& host) = 0;

    // Adds to the diagram, if one is kept.
    virtual void note(const std::string& first, const std::string& last, std::string_view what) = 0;
    virtual std::string diagram() const = 0;
};

template <class = void>
std::unique_ptr<World> makeWorld(const std::shared_ptr<Scheduler>& scheduler,
                                 const SimOptions& options);

// Being the env's source of a platform too, it puts the whole env inside the simulation.
struct SimTransport {
    std::shared_ptr<Life> life;

    Platform makePlatform(const RpcEnvConfig& /*config*/) const { return life->platform(); }

    std::unique_ptr<Listener> listen(const IoExecutor& /*executor*/, const RpcAddress& address,
                                     const RpcEnvConfig& /*config*/) const {
        return life->listen(address);
    }
    std::unique_ptr<Stream> dial(const IoExecutor& /*executor*/, const RpcAddress& address) const {
        return life->dial(address);
    }
};

} // namespace detail::sim
} // namespace missive
