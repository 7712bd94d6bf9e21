// Simulator: a virtual clock and a faulty network, for the SimNodes of one test.
//
// Promises: the same seed and the same test give the same run. Nothing happens between the calls
// that run the simulation, which are those here and any wait, such as askSync() or get().
// Threads: the test's own. Ownership: it must outlive its nodes.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <missive/detail/env/settings.hpp>
#include <missive/testing/world.hpp>

#if !defined(MISSIVE_SEPARATE_COMPILATION)
#include <missive/testing/sim_world.hpp>
#endif

namespace missive {

class Simulator;

namespace detail::sim {

// What the simulator needs to know of a node.
class Node {
public:
    const std::string& host() const noexcept { return life_->host(); }
    const std::string& name() const noexcept { return life_->name(); }

protected:
    friend Simulator;
    std::shared_ptr<Life> life_;
};

} // namespace detail::sim

template <class S>
class BasicSimNode;

class Simulator {
    using Node = detail::sim::Node;

public:
    explicit Simulator(const SimOptions& options = {})
        : options_(options),
          scheduler_(std::make_shared<detail::sim::Scheduler>(options.seed, options.patience)),
          world_(detail::sim::makeWorld(scheduler_, options)) {
        detail::require(options.socketBytes > 0, {"socketBytes must be at least 1"});
        checkLatency(options.latency);
    }
    Simulator(const Simulator&) = delete;
    Simulator& operator=(const Simulator&) = delete;

    // An exception that ends the test leaves the seed on stderr.
    ~Simulator() {
        if (std::uncaught_exceptions() > exceptionsAtStart_) {
            static_cast<void>(std::fprintf(stderr, "missive: %s\n", toString().c_str()));
        }
        scheduler_->clear();
    }

    // Running.

    // Does one thing, moving the clock if need be. Returns false if nothing will ever happen.
    bool step() { return scheduler_->step(); }

    void advance(Duration length) { scheduler_->advanceTo(timeIn(length)); }

    // Returns whether the condition came to hold before `limit` had passed.
    template <std::predicate Condition>
    [[nodiscard]] bool runUntil(const Condition& condition, Duration limit) {
        const TimePoint end = timeIn(limit);
        while (!condition()) {
            if (scheduler_->now() > end || !scheduler_->step(end)) {
                scheduler_->advanceTo(end);
                return condition();
            }
        }
        return true;
    }

    // Throws Timeout if the condition does not come to hold within `patience`.
    template <std::predicate Condition>
    void runUntil(const Condition& condition) {
        if (!runUntil(condition, options_.patience)) {
            throw RpcError(Errc::Timeout,
                           detail::join({"what the simulation was run for did not happen within ",
                                         options_.patience, " (patience)"}));
        }
    }

    // Until no work is ready and no bytes are under way. It does not wait for timers.
    void runUntilQuiet() {
        runUntil([this] { return scheduler_->isQuiet(); });
    }

    // For a fault that must strike while the test is waiting. The action must not throw.
    void after(Duration delay, std::function<void()> action) {
        scheduler_->at(timeIn(delay), detail::sim::Scheduler::Kind::Timer,
                       [this, action = std::move(action)] {
                           scheduler_->post(std::make_shared<detail::sim::Lane>(), action);
                       });
    }

    // The network between the hosts of two nodes, both ways.

    // Nothing gets through and nobody is told: connections fall silent, and dials hang.
    void partition(const Node& a, const Node& b) {
        note(a, b, "partition");
        forBothLinks(a, b, [](auto& link) { link.cut(); });
    }
    void heal(const Node& a, const Node& b) {
        note(a, b, "heal");
        forBothLinks(a, b, [](auto& link) { link.heal(); });
    }

    void setLatency(const Node& a, const Node& b, Duration latency) {
        checkLatency(latency);
        forBothLinks(a, b, [&](auto& link) { link.latency = latency; });
    }

    // Zero lifts the limit.
    void setBandwidth(const Node& a, const Node& b, std::uint64_t bytesPerSecond) {
        forBothLinks(a, b, [&](auto& link) { link.bytesPerSecond = bytesPerSecond; });
    }

    // Both nodes see their connections reset, and what was under way is lost.
    void breakConnections(const Node& a, const Node& b) {
        note(a, b, "reset");
        reset(a, b);
        reset(b, a);
    }

    // Only `side` sees it. The other keeps a connection that leads nowhere.
    void breakOneSide(const Node& side, const Node& other) {
        note(side, side, "reset");
        reset(side, other);
    }

    // Makes a host name lead to the node's host, from the next dial on.
    void alias(std::string_view name, const Node& node) {
        world_->alias(detail::normalizeHost(name), node.host());
    }

    // Looking on.

    Duration now() const noexcept { return scheduler_->now().time_since_epoch(); }
    std::uint64_t seed() const noexcept { return options_.seed; }

    // How many pieces of work the nodes have done.
    std::uint64_t workDone() const noexcept { return scheduler_->tasksRun(); }

    // A number below `limit` that follows from the seed, for the test's own choices.
    std::uint64_t random(std::uint64_t limit) noexcept { return scheduler_->random.below(limit); }

    // What has passed between the nodes so far, as Mermaid text.
    std::string diagram() const {
        detail::require(options_.keepsDiagram, {"a diagram needs keepsDiagram in SimOptions"});
        return world_->diagram();
    }

    std::string toString() const {
        return "replay this run with MISSIVE_SEED=" + std::to_string(seed());
    }
    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                        const Simulator& simulator) {
        return out << simulator.toString();
    }

private:
    template <class S>
    friend class BasicSimNode;

    static void checkLatency(Duration latency) {
        detail::require(latency >= Duration() && latency <= std::chrono::hours(24),
                        {"a latency must be from zero to a day, not ", latency});
    }

    TimePoint timeIn(Duration delay) const noexcept {
        return detail::saturatingAdd(scheduler_->now(), delay);
    }

    template <class F>
    void forBothLinks(const Node& a, const Node& b, const F& change) {
        change(world_->link(a.host(), b.host()));
        change(world_->link(b.host(), a.host()));
    }

    static void reset(const Node& side, const Node& other) {
        side.life_->resetConnections(other.host());
    }

    void note(const Node& first, const Node& last, std::string_view what) {
        world_->note(first.name(), last.name(), what);
    }

    SimOptions options_;
    std::shared_ptr<detail::sim::Scheduler> scheduler_; // refs that outlive the test read its clock
    std::unique_ptr<detail::sim::World> world_;
    int exceptionsAtStart_ = std::uncaught_exceptions();
};

} // namespace missive
