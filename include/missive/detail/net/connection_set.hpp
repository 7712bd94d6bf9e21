// ConnectionSet: the connections of an env, and the way to each peer. It makes a connection when
// there is none, for its owner to start.
//
// Threads: any; one mutex guards it. Only the I/O executor removes a connection.
// Ownership: the network. It owns each connection until that is released.
#pragma once

#include <concepts>
#include <cstddef>
#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include <missive/detail/base/function.hpp>
#include <missive/detail/base/on_last_release.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/traffic_meter.hpp>

namespace missive::detail {

inline Cause tooManyConnections(const RpcEnvConfig& config) {
    return {Errc::Overloaded, join({"\"", config.name, "\" has reached maxConnections (",
                                    config.maxConnections, ")"})};
}

class ConnectionSet {
public:
    // The owner must have its IoQueue already.
    ConnectionSet(ConnectionOwner& owner, const Runtime& runtime)
        : owner_(owner), runtime_(runtime),
          table_(runtime.self.id, runtime.config.maxReconnectDelay),
          budget_(make<EnvBudget>(runtime.config)), scheduler_(make<ReadScheduler>(owner.io())) {}

    struct Route {
        Ptr<Connection> connection;
        std::optional<Duration> dialAfter{}; // if it is new
    };

    // The error has the bare cause.
    [[gnu::cold]] Result<Route> route(const Identity& endpoint) {
        const std::lock_guard guard(mutex_);
        if (isEnding_) {
            return RpcError(Errc::EnvStopped, Cause::envStopped().text);
        }
        if (const ConnectionId known = table_.toPeer(endpoint.owner.id)) {
            return Route{connections_.at(known)};
        }
        if (!endpoint.hasUsableAddress()) {
            return RpcError(
                Errc::Unreachable,
                join({"its env is not connected to this one, and cannot be dialled: ",
                      endpoint.owner.address ? "it listens on the loopback address of another host"
                                             : "it is in client mode"}));
        }
        const RpcAddress& address = *endpoint.owner.address;
        if (const ConnectionId known = table_.toAddress(address)) {
            return Route{connections_.at(known)};
        }
        if (connections_.size() >= runtime_.config.maxConnections) {
            return RpcError(Errc::Overloaded, tooManyConnections(runtime_.config).text);
        }
        const auto dial = table_.addDial(++lastId_, address, endpoint.owner.id, runtime_.now());
        undecided_[lastId_];
        return Route{add(&address, dial.isPeerDown), dial.pause};
    }

    [[gnu::cold]] Ptr<Connection> addAccepted() {
        const std::lock_guard guard(mutex_);
        ++lastId_;
        return add(nullptr, false);
    }

    // Returns whether there has ever been one.
    [[gnu::cold]] bool refuseNewDials() {
        const std::lock_guard guard(mutex_);
        isEnding_ = true;
        return lastId_ != noConnection;
    }

    // Calls `use` under the mutex.
    template <std::invocable<PeerTable&> Use>
    std::invoke_result_t<Use, PeerTable&> withTable(const Use& use) {
        const std::lock_guard guard(mutex_);
        return use(table_);
    }

    // Both are null if there is none.
    [[gnu::cold]] Ptr<Connection> find(ConnectionId id) const {
        const std::lock_guard guard(mutex_);
        const auto found = connections_.find(id);
        return found != connections_.end() ? found->second : nullptr;
    }
    [[gnu::cold]] Ptr<Connection> toPeer(const Peer& peer) const {
        const std::lock_guard guard(mutex_);
        const ConnectionId id = table_.toPeer(peer.id);
        return id != noConnection ? connections_.at(id) : nullptr;
    }

    std::size_t size() const {
        const std::lock_guard guard(mutex_);
        return connections_.size();
    }
    [[gnu::cold]] RetryingVector<Ptr<Connection>> all() const {
        const std::lock_guard guard(mutex_);
        RetryingVector<Ptr<Connection>> copy;
        for (const auto& [id, connection] : connections_) {
            copy.push_back(connection);
        }
        return copy;
    }
    template <class = void> // see TrafficMeter::read()
    RetryingMap<Peer, Traffic> traffic() const {
        const std::lock_guard guard(mutex_);
        return traffic_.read();
    }

    // The undecided dials that have sends waiting keep a copy of the barrier: only those with sends
    // for `name`, and to `address`, if these are given. Returns whether there is one.
    [[gnu::cold]] bool holdDuringDials(const OnLastRelease& barrier, std::string_view name = {},
                                       const RpcAddress* address = nullptr) {
        const std::lock_guard guard(mutex_);
        bool isHeld = false;
        for (auto& [id, waiting] : undecided_) {
            const Outbox& outbox = connections_.at(id)->outbox();
            if ((address == nullptr || outbox.dialled() == *address) &&
                outbox.hasUnwrittenSends(name)) {
                waiting.push_back(barrier);
                isHeld = true;
            }
        }
        return isHeld;
    }

    // The dial knows its peer, or has ended: what waited for it goes on, oldest first.
    [[gnu::cold]] void onDecided(const Connection& connection) {
        std::unique_lock guard(mutex_);
        const auto dial = undecided_.extract(connection.id());
        guard.unlock();
        while (dial && !dial.mapped().empty()) {
            dial.mapped().pop_front();
        }
    }

    [[gnu::cold]] void onUp(Connection& connection) {
        const std::lock_guard guard(mutex_);
        traffic_.add(connection);
    }

    // The caller holds a reference, so the connection is not destroyed under the mutex.
    [[gnu::cold]] void remove(const Connection& connection) {
        const std::lock_guard guard(mutex_);
        traffic_.remove(connection);
        connections_.erase(connection.id());
    }

private:
    [[gnu::cold]] Ptr<Connection> add(const RpcAddress* dialled, bool isPeerDown) {
        return connections_[lastId_] = retrying([&] {
                   return make<Connection>(
                       owner_, lastId_, *budget_, *scheduler_,
                       dialled != nullptr ? std::optional(*dialled) : std::nullopt, isPeerDown);
               });
    }

    ConnectionOwner& owner_;
    const Runtime& runtime_;

    mutable std::mutex mutex_;
    bool isEnding_ = false;
    ConnectionId lastId_ = noConnection;
    RetryingMap<ConnectionId, Ptr<Connection>> connections_;
    PeerTable table_;
    const Ptr<EnvBudget> budget_;
    const Ptr<ReadScheduler> scheduler_;
    TrafficMeter traffic_;
    // The dials that do not know their peer yet, and what waits for each.
    RetryingMap<ConnectionId, RetryingList<OnLastRelease>> undecided_;
};

} // namespace missive::detail
