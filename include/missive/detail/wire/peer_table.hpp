// PeerTable: which connection leads to which peer and to which address, and how two envs agree on
// having only one.
//
// After the hellos the dialler knows whom it has reached. If it has that peer already, it moves
// its messages over and hangs up. Otherwise it claims the peer, and the acceptor welcomes the
// connection in place of any older one, which the dialler has evidently lost. When two claims
// cross, both sides keep the one from the lower id. No message is written before the welcome.
//
// An address gets here only by being dialled. One that a peer merely claims attracts nothing.
//
// Threads: one at a time.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <missive/api/address.hpp>
#include <missive/api/time.hpp>
#include <missive/detail/base/backoff.hpp>
#include <missive/detail/base/retrying_containers.hpp>

namespace missive::detail {

using ConnectionId = std::uint64_t;
inline constexpr ConnectionId noConnection = 0;

class PeerTable {
public:
    PeerTable(std::uint64_t ownId, Duration maxReconnectDelay) noexcept
        : ownId_(ownId), jitter_(ownId), longestPause_(maxReconnectDelay) {}

    // The one connection that is up, or that this env has claimed.
    ConnectionId toPeer(std::uint64_t peer) const noexcept {
        const auto found = peers_.find(peer);
        return found != peers_.end() ? found->second.connection : noConnection;
    }
    ConnectionId toAddress(const RpcAddress& address) const noexcept {
        const auto found = routes_.find(address);
        return found != routes_.end() ? found->second.connection : noConnection;
    }

    struct Dial {
        Duration pause;
        bool isPeerDown; // the last dial failed, or the last connection fell silent
    };

    // `peer` is the one that is expected there, or 0.
    [[gnu::cold]] Dial addDial(ConnectionId connection, const RpcAddress& address,
                               std::uint64_t peer, TimePoint now) {
        forgetOldFailures(now);
        const Route fresh{noConnection, {std::chrono::milliseconds(10), longestPause_}, now};
        const auto [route, isNew] = retrying([&] { return routes_.emplace(address, fresh); });
        route->second.connection = connection;
        routesOf_.emplace(connection, route);
        const auto silent = silentPeers_.find(peer);
        return {std::max(route->second.notBefore - now, Duration()),
                (!isNew && now - route->second.notBefore < memory) ||
                    (silent != silentPeers_.end() && now - silent->second < memory)};
    }

    // A peer that says it listens there has connected. That leads no traffic to it.
    void forgetFailure(const RpcAddress& address) noexcept {
        if (const auto found = routes_.find(address);
            found != routes_.end() && found->second.connection == noConnection) {
            routes_.erase(found);
        }
    }

    // A dial has reached `peer`. Returns the connection that it must join; if none, it claims.
    [[gnu::cold]] ConnectionId onHello(ConnectionId connection, std::uint64_t peer) {
        const ConnectionId existing = toPeer(peer);
        existing != noConnection ? moveRoutes(connection, existing)
                                 : assign(peer, {connection, 0, false});
        return existing;
    }

    void onWelcome(ConnectionId connection, std::uint64_t peer, std::uint64_t ordinal) {
        assign(peer, {connection, ordinal, true});
    }

    enum class Verdict : std::uint8_t {
        Ignore,  // the peer is giving this one up, and will close it
        Refuse,  // there is no room for another peer
        Welcome, // a new peer
        Replace, // welcome it, and drop the rival, which the peer has lost
        Absorb,  // welcome it, and move the messages of the rival, our own claim, to it
    };
    struct Judgement {
        Verdict verdict;
        ConnectionId rival = noConnection;
    };

    [[gnu::cold]] Judgement onClaim(ConnectionId connection, std::uint64_t peer,
                                    std::uint64_t ordinal, bool isFull) {
        const auto found = peers_.find(peer);
        const Current rival = found != peers_.end() ? found->second : Current{};
        Verdict verdict = isFull ? Verdict::Refuse : Verdict::Welcome;
        if (rival.isUp) {
            verdict = ordinal < rival.ordinal ? Verdict::Ignore : Verdict::Replace;
        } else if (rival.connection != noConnection) {
            verdict = ownId_ < peer ? Verdict::Ignore : Verdict::Absorb;
        }
        if (verdict == Verdict::Ignore) {
            ignoredClaims_[connection] = peer;
        } else if (verdict != Verdict::Refuse) {
            ignoredClaims_.erase(connection);
            onWelcome(connection, peer, ordinal);
        }
        return {verdict, rival.connection};
    }

    enum class Loss : std::uint8_t { NeverUp, Closed, Silent };
    struct Removed {
        bool disconnects = false;
        RetryingVector<ConnectionId> claimsToJudge{}; // they lost to our claim, which has failed
    };

    [[gnu::cold]] Removed remove(ConnectionId connection, std::uint64_t peer, Loss loss,
                                 TimePoint now) {
        while (const auto link = routesOf_.extract(connection)) {
            const Routes::iterator entry = link.mapped();
            Route& route = entry->second;
            route.connection = noConnection;
            if (loss == Loss::Closed) {
                routes_.erase(entry);
            } else if (loss == Loss::NeverUp) {
                backOff(route, now);
            } else {
                route.notBefore = now;
            }
        }
        ignoredClaims_.erase(connection);
        if (toPeer(peer) != connection) {
            return {};
        }
        peers_.erase(peer);
        if (loss == Loss::Silent) {
            forgetOldFailures(now);
            silentPeers_[peer] = now;
        }
        Removed removed{loss != Loss::NeverUp};
        for (const auto& [claim, claimant] : ignoredClaims_) {
            if (claimant == peer && !removed.disconnects) {
                removed.claimsToJudge.push_back(claim);
            }
        }
        return removed;
    }

private:
    // For so long after a failure, the peer is taken to be still down.
    static constexpr Duration memory = std::chrono::minutes(1);

    struct Current {
        ConnectionId connection = noConnection;
        std::uint64_t ordinal = 0; // the peer's, once it is up
        bool isUp = false;
    };
    // One without a connection records a failure.
    struct Route {
        ConnectionId connection;
        Backoff backoff;
        TimePoint notBefore;
    };
    using Routes = RetryingMap<RpcAddress, Route>;

    // An env that dials itself by another name holds both ends, and is no peer of its own.
    [[gnu::cold]] void assign(std::uint64_t peer, const Current& next) {
        if (peer != ownId_) {
            moveRoutes(std::exchange(peers_[peer], next).connection, next.connection);
            silentPeers_.erase(peer);
        }
    }

    [[gnu::cold]] void moveRoutes(ConnectionId from, ConnectionId to) {
        while (from != to && routesOf_.contains(from)) {
            const Routes::iterator route = routesOf_.extract(from).mapped();
            route->second.connection = to;
            routesOf_.emplace(to, route);
        }
    }

    // Jitter, of up to half, keeps the workers of a restarted master from all coming back at once.
    void backOff(Route& route, TimePoint now) noexcept {
        if ((now - route.notBefore) / 2 >= longestPause_) {
            route.backoff.reset();
        }
        const Duration pause = route.backoff.next();
        jitter_ = jitter_ * 6364136223846793005U + 1442695040888963407U;
        route.notBefore =
            saturatingAdd(now, pause - pause / 512 * static_cast<int>(jitter_ >> 56U));
    }

    // A sweep reads every entry, so it waits until their number has doubled.
    [[gnu::cold]] void forgetOldFailures(TimePoint now) noexcept {
        if (routes_.size() + silentPeers_.size() < nextSweep_) {
            return;
        }
        std::erase_if(routes_, [now](const auto& entry) {
            return entry.second.connection == noConnection && entry.second.notBefore < now;
        });
        std::erase_if(silentPeers_,
                      [now](const auto& entry) { return now - entry.second > memory; });
        nextSweep_ = std::max(nextSweep_, 2 * (routes_.size() + silentPeers_.size()));
    }

    std::uint64_t ownId_;
    std::uint64_t jitter_;
    Duration longestPause_;
    std::size_t nextSweep_ = 1024;
    RetryingMap<std::uint64_t, Current> peers_;
    Routes routes_;
    RetryingMultimap<ConnectionId, Routes::iterator> routesOf_; // a connection may have several
    RetryingMap<ConnectionId, std::uint64_t> ignoredClaims_;    // to the claimant's id
    RetryingMap<std::uint64_t, TimePoint> silentPeers_;
};

} // namespace missive::detail
