// Acceptor: accepts streams, and limits the connections that have yet to say who they are.
//
// Threads: the I/O executor.
// Ownership: the network, which each pending step keeps alive.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/connection.hpp>

namespace missive::detail {

class Acceptor {
public:
    class Owner : public ConnectionOwner {
    public:
        virtual Ptr<Connection> addAccepted() = 0;
        virtual void onAcceptorStopped() = 0;
    };

    // There is no listener in client mode.
    Acceptor(Owner& owner, std::unique_ptr<Listener> listener) noexcept
        : owner_(owner), listener_(std::move(listener)) {}

    bool isAcceptPending() const noexcept { return isAcceptPending_; }
    std::size_t countHandshakes() const noexcept { return handshakes_.size(); }
    bool isInHandshake(ConnectionId id) const noexcept { return handshakes_.contains(id); }
    void endHandshake(ConnectionId id) noexcept { handshakes_.erase(id); }

    void start() {
        if (!std::exchange(hasStarted_, true)) {
            accept();
        }
    }

    // If an accept is pending, onAcceptorStopped() follows.
    [[gnu::cold]] void stop() {
        if (!std::exchange(hasStopped_, true) && listener_) {
            listener_->close();
        }
    }

    // The listener must not outlive the executor. No accept may be pending.
    void dropListener() noexcept { listener_ = nullptr; }

private:
    struct Handshake {
        Connection* connection;
        TimePoint since;
    };

    [[gnu::cold]] void accept() {
        if (!listener_ || hasStopped_) {
            return;
        }
        if (!makeRoomForHandshake()) {
            acceptAfter(std::chrono::milliseconds(5));
            return;
        }
        isAcceptPending_ = true;
        retrying([this] {
            listener_->accept([this, alive = Ptr(&owner_)](Result<std::unique_ptr<Stream>> stream) {
                onAccept(stream);
            });
        });
    }

    [[gnu::cold]] void acceptAfter(Duration pause) {
        owner_.io().after(pause, [this, alive = Ptr(&owner_)] { accept(); });
    }

    [[gnu::cold]] void onAccept(Result<std::unique_ptr<Stream>>& stream) {
        isAcceptPending_ = false;
        if (hasStopped_) {
            stream = std::unique_ptr<Stream>();
            owner_.onAcceptorStopped();
        } else if (stream) {
            const Ptr<Connection> connection = owner_.addAccepted();
            handshakes_[connection->id()] = {connection.get(), owner_.runtime().now()};
            connection->start(std::move(*stream));
            accept();
        } else {
            // Most likely out of descriptors, and trying again at once would only spin.
            owner_.runtime().reporter.warn(Topic::Peers,
                                           {"cannot accept a connection: ", stream.error().what()});
            acceptAfter(std::chrono::milliseconds(50));
        }
    }

    // At the cap a crowd of honest peers waits its turn, but idle sockets cannot keep them out.
    [[gnu::cold]] bool makeRoomForHandshake() {
        const std::size_t limit = owner_.runtime().config.maxHandshakes;
        if (handshakes_.size() < limit) {
            return true;
        }
        const auto [oldest, since] = handshakes_.begin()->second;
        if (owner_.runtime().now() - since < std::chrono::seconds(1)) {
            return false;
        }
        oldest->drop(
            {Errc::Overloaded, join({"it was the slowest of maxHandshakes (", limit, ")"})},
            Connection::Ending::Fault);
        return true;
    }

    Owner& owner_;
    std::unique_ptr<Listener> listener_;
    RetryingMap<ConnectionId, Handshake> handshakes_;
    bool hasStarted_ = false;
    bool hasStopped_ = false;
    bool isAcceptPending_ = false;
};

} // namespace missive::detail
