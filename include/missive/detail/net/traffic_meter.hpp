// TrafficMeter: the bytes exchanged with each peer, over all the connections that it has had.
//
// Threads: one at a time. The network guards it.
#pragma once

#include <cstdint>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/lingering_map.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/connection.hpp>

namespace missive::detail {

struct Traffic {
    std::uint64_t connections = 0; // open now
    std::uint64_t bytesSent = 0;
    std::uint64_t bytesReceived = 0;

    bool operator==(const Traffic&) const = default;
};

class TrafficMeter {
public:
    // Call once the connection is up.
    void add(Connection& connection) {
        closed_.acquire(connection.claimedPeer().id);
        open_[connection.id()] = Ptr(&connection);
    }

    // Call once it has stopped reading and writing, whether it was added or not. The caller holds
    // a reference.
    void remove(const Connection& connection) noexcept {
        if (open_.erase(connection.id()) > 0) {
            closed_.release(connection.claimedPeer().id,
                            [&](Traffic& total) { addBytes(total, connection); });
        }
    }

    // The peers that have a connection now. A template only so that it is compiled where metrics
    // are read.
    template <class = void>
    RetryingMap<Peer, Traffic> read() const {
        RetryingMap<Peer, Traffic> peers;
        for (const auto& [id, connection] : open_) {
            const Peer& peer = connection->claimedPeer();
            const Traffic* const earlier = closed_.find(peer.id);
            Traffic& total = peers.emplace(peer, *earlier).first->second;
            ++total.connections;
            addBytes(total, *connection);
        }
        return peers;
    }

private:
    static void addBytes(Traffic& total, const Connection& connection) noexcept {
        total.bytesSent += connection.bytesWritten();
        total.bytesReceived += connection.bytesRead();
    }

    RetryingMap<ConnectionId, Ptr<Connection>> open_;
    LingeringMap<std::uint64_t, Traffic> closed_; // by the peer's id
};

} // namespace missive::detail
