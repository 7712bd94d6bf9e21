// How two envs agree on one connection.
//
// After the hellos the dialler knows whom it has reached. If it has that peer already, it moves
// its messages over and hangs up. Otherwise it claims the peer, and the acceptor welcomes the
// connection in place of any older one, which the dialler has evidently lost. When two claims
// cross, both sides keep the one from the lower id. No message is written before the welcome.
#pragma once

#include <mutex>

#include <missive/detail/net/network.hpp>

namespace missive::detail {

inline void Network::onHello(Connection& connection) {
    std::unique_lock guard(mutex_);
    if (!connection.dialled()) {
        return;
    }
    if (Connection* const existing = table_.toPeer(connection.claimedPeer().id)) {
        table_.moveRoutes(connection, *existing);
        guard.unlock();
        connection.handOverTo(*existing);
    } else {
        if (!isLoop(connection)) {
            table_.assign(connection);
        }
        guard.unlock();
        connection.say(FrameKind::Claim, ++ordinals_);
        decide(connection);
    }
}

inline void Network::onClaim(Connection& connection) {
    const Peer& peer = connection.claimedPeer();
    std::unique_lock guard(mutex_);
    const Ptr<Connection> rival(table_.toPeer(peer.id));
    const bool replaces = rival && rival->isUp();
    if (replaces ? connection.peersOrdinal < rival->peersOrdinal : rival && hello_.peer < peer) {
        return; // the peer is giving this one up, and will close it
    }
    if (!rival && connections_.size() - handshakes_.size() >= runtime_->config.maxConnections) {
        guard.unlock();
        connection.refuse(tooManyConnections());
        return;
    }
    if (!isLoop(connection)) {
        table_.assign(connection);
    }
    guard.unlock();
    connection.say(FrameKind::Welcome, ++ordinals_);
    if (replaces) {
        rival->drop({Errc::ConnectionLost, "the peer has connected anew"}, Ending::Quiet);
    } else if (rival) {
        rival->handOverTo(connection);
    }
    bringUp(connection, !replaces);
}

inline void Network::onWelcome(Connection& connection) {
    bringUp(connection, true);
}

inline void Network::bringUp(Connection& connection, bool isNewPeer) {
    handshakes_.erase(connection.serial);
    std::unique_lock guard(mutex_);
    traffic_.add(connection);
    guard.unlock();
    connection.establish();
    if (isNewPeer && !isLoop(connection)) {
        announce({NetworkEvent::Kind::Connected, connection.claimedPeer()});
    }
    if (isWindingDown_) {
        connection.drain();
    }
}

// An env that dials itself by another name holds both ends, and is no peer of its own.
inline bool Network::isLoop(const Connection& connection) const noexcept {
    return connection.claimedPeer() == hello_.peer;
}

inline bool Network::onDropping(Connection& connection) {
    handshakes_.erase(connection.serial);
    std::unique_lock guard(mutex_);
    const bool wasCurrent = table_.remove(connection);
    guard.unlock();
    if (wasCurrent && !connection.isUp()) {
        reconsiderClaims(connection.claimedPeer());
    }
    return wasCurrent && connection.isUp();
}

// Our claim has failed, so one that lost to it may stand after all.
inline void Network::reconsiderClaims(const Peer& peer) {
    for (const auto& [serial, handshake] : handshakes_) {
        if (const Ptr claimant(handshake.first);
            claimant->peersOrdinal != 0 && claimant->claimedPeer() == peer) {
            post([self = Ptr(this), claimant] {
                if (self->handshakes_.contains(claimant->serial)) {
                    self->onClaim(*claimant);
                }
            });
        }
    }
}

} // namespace missive::detail
