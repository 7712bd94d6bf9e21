// PeerTable: which connection leads to which peer, and to which address. The network guards it.
//
// An address gets here only by being dialled. One that a peer merely claims attracts nothing.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/connection.hpp>

namespace missive::detail {

class PeerTable {
public:
    explicit PeerTable(const Runtime& runtime) : runtime_(runtime), jitter_(runtime.self.id) {}

    // The one connection that is up, or that this env has claimed.
    Connection* toPeer(std::uint64_t id) const noexcept {
        const auto found = peers_.find(id);
        return found != peers_.end() ? found->second : nullptr;
    }
    Connection* toAddress(const RpcAddress& address) const noexcept {
        const auto found = routes_.find(address);
        return found != routes_.end() ? found->second.connection : nullptr;
    }

    // Returns how long to wait before dialling.
    Duration addRoute(const RpcAddress& address, Connection& connection) {
        forgetOldFailures();
        Route& route = *retrying([&] { return &routes_[address]; });
        route.connection = &connection;
        connection.routes.emplace_back(address);
        return std::max(route.notBefore - now(), Duration());
    }

    // Whichever connection had the peer, its routes come along.
    void assign(Connection& connection) {
        Connection*& current = peers_[connection.claimedPeer().id];
        if (current != nullptr && current != &connection) {
            moveRoutes(*current, connection);
        }
        current = &connection;
    }

    void moveRoutes(Connection& from, Connection& to) {
        for (RpcAddress& address : std::exchange(from.routes, {})) {
            routes_[address].connection = &to;
            to.routes.emplace_back(std::move(address));
        }
    }

    // Returns whether it was the peer's connection.
    bool remove(Connection& connection) {
        for (const RpcAddress& address : std::exchange(connection.routes, {})) {
            if (connection.isUp()) {
                routes_.erase(address);
            } else {
                backOff(routes_[address]);
            }
        }
        const std::uint64_t id = connection.claimedPeer().id;
        return toPeer(id) == &connection && peers_.erase(id) > 0;
    }

private:
    struct Route {
        Connection* connection = nullptr;
        Duration backoff{};
        TimePoint notBefore;
    };

    TimePoint now() const noexcept { return runtime_.driver->now(); }

    // Jitter keeps the workers of a restarted master from all coming back at once.
    void backOff(Route& route) {
        constexpr Duration shortest = std::chrono::milliseconds(10);
        const Duration longest = runtime_.config.maxReconnectDelay;
        const bool isRepeat = (now() - route.notBefore) / 2 < longest;
        route.backoff =
            std::min(isRepeat ? std::max(2 * route.backoff, shortest) : shortest, longest);
        jitter_ = jitter_ * 6364136223846793005U + 1442695040888963407U;
        route.notBefore =
            now() + route.backoff - route.backoff / 512 * static_cast<int>(jitter_ >> 56U);
        route.connection = nullptr;
    }

    void forgetOldFailures() {
        if (routes_.size() >= nextSweep_) {
            std::erase_if(routes_, [time = now()](const auto& entry) {
                return entry.second.connection == nullptr && entry.second.notBefore < time;
            });
            nextSweep_ = std::max(nextSweep_, 2 * routes_.size());
        }
    }

    const Runtime& runtime_;
    std::uint64_t jitter_;
    std::size_t nextSweep_ = 1024;
    RetryingMap<std::uint64_t, Connection*> peers_;
    std::map<RpcAddress, Route> routes_;
};

} // namespace missive::detail
