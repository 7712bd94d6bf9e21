// How a network ends with its env: in good order, or cut short at the deadline.
#pragma once

#include <mutex>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/network.hpp>

namespace missive::detail {

// Any thread. Returns whether the executor has ever been needed; if not, it never will be.
inline bool Network::refuseNewConnections() {
    const std::lock_guard guard(mutex_);
    isEnding_ = true;
    return serials_ > 0 || runtime_->self.address;
}

// Writes what was sent, says goodbye to every peer, and calls `done`.
inline void Network::flush(Action done) {
    if (!refuseNewConnections()) {
        end(done);
        return;
    }
    post([self = Ptr(this), done = std::move(done)] {
        self->onEnded_ = done;
        self->stopAccepting();
        self->afterDials({}, [self] { self->windDown(); });
    });
}

inline void Network::releaseSenders() const {
    for (const Ptr<Connection>& connection : connections()) {
        connection->releaseSenders();
    }
}

inline void Network::cut() {
    if (!refuseNewConnections()) {
        return;
    }
    post([self = Ptr(this)] {
        self->stopAccepting();
        const Cause cause{Errc::EnvStopped,
                          join({"the env has shut down, after waiting ",
                                self->runtime_->config.shutdownTimeout, " (shutdownTimeout)"})};
        for (const Ptr<Connection>& connection : self->connections()) {
            connection->drop(cause, Connection::Ending::Quiet);
        }
    });
}

// A claim that has sends waiting is seen through. It may yet lose to the peer's own.
inline void Network::windDown() {
    isWindingDown_ = true;
    for (const Ptr<Connection>& connection : connections()) {
        if (connection->isUp()) {
            connection->drain();
        } else if (!connection->isDown() && !hasSendsFor(connection->claimedPeer())) {
            connection->drop(Cause::envStopped(), Ending::Quiet);
        }
    }
    endIfDone();
}

inline bool Network::hasSendsFor(const Peer& peer) const {
    const std::lock_guard guard(mutex_);
    const Connection* const claim = table_.toPeer(peer.id);
    return peer == hello_.peer || (claim != nullptr && claim->hasUnwrittenSends());
}

inline void Network::endIfDone() {
    std::unique_lock guard(mutex_);
    const bool isEmpty = connections_.empty();
    guard.unlock();
    if (onEnded_ && !isAcceptPending_ && isEmpty) {
        end(std::exchange(onEnded_, {}));
    }
}

inline void Network::end(const Action& done) {
    std::unique_lock guard(ioMutex_);
    io_.reset();
    guard.unlock();
    LargeBlocks::trim();
    done();
}

} // namespace missive::detail
