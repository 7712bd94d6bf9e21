// How a network accepts connections, and limits those that have yet to say who they are.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/network.hpp>

namespace missive::detail {

inline void Network::startAccepting() {
    post([self = Ptr(this)] {
        if (!std::exchange(self->isAccepting_, true)) {
            self->accept();
        }
    });
}

inline void Network::accept() {
    constexpr Duration pause = std::chrono::milliseconds(50);
    const auto again = [self = Ptr(this)] { self->accept(); };
    if (!io_ || !io_->listener || !isAccepting_ || hasStoppedAccepting_) {
        return;
    }
    if (!makeRoomForHandshake()) {
        after(pause / 10, again);
        return;
    }
    isAcceptPending_ = true;
    const auto onAccept = [self = Ptr(this), again, pause](Result<std::unique_ptr<Stream>> stream) {
        self->isAcceptPending_ = false;
        if (self->hasStoppedAccepting_) {
            stream = std::unique_ptr<Stream>();
            self->endIfDone();
        } else if (stream) {
            self->onAccepted(std::move(*stream));
            again();
        } else {
            // Most likely out of descriptors, and trying again at once would only spin.
            self->runtime_->reporter.warn(Topic::Peers,
                                          {"cannot accept a connection: ", stream.error().what()});
            self->after(pause, again);
        }
    };
    retrying([&] { io_->listener->accept(onAccept); });
}

inline void Network::onAccepted(std::unique_ptr<Stream> stream) {
    std::unique_lock guard(mutex_);
    const Ptr<Connection> connection = add(nullptr);
    guard.unlock();
    handshakes_[connection->serial] = {connection.get(), runtime_->driver->now()};
    connection->start(std::move(stream));
    keepBeating();
}

// At the cap a crowd of honest peers waits its turn, but idle sockets cannot keep them out.
inline bool Network::makeRoomForHandshake() {
    const std::size_t limit = runtime_->config.maxHandshakes;
    if (handshakes_.size() < limit) {
        return true;
    }
    const auto [oldest, since] = handshakes_.begin()->second;
    if (runtime_->driver->now() - since < std::chrono::seconds(1)) {
        return false;
    }
    oldest->drop({Errc::Overloaded, join({"it was the slowest of maxHandshakes (", limit, ")"})},
                 Ending::Fault);
    return true;
}

inline void Network::stopAccepting() {
    if (!std::exchange(hasStoppedAccepting_, true) && io_ && io_->listener) {
        io_->listener->close();
    }
}

} // namespace missive::detail
