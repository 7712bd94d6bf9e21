// ConnectionWindow: how much a peer lets all the channels of a connection have in flight together.
//
// A channel with nothing in flight may always start one frame. Otherwise endpoints that are stuck
// could use up the window, and starve the others or freeze a circle. A SendQueue owns it.
#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include <missive/detail/base/intrusive_list.hpp>
#include <missive/detail/wire/out_channel.hpp>

namespace missive::detail {

class ConnectionWindow {
public:
    static constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

    void resize(std::uint64_t size) noexcept { size_ = size; }

    bool admits(const OutChannel& channel) const noexcept {
        return hasRoom() || channel.inFlight.load.messages == 0 ||
               (!channel.backlog.empty() && channel.isInChunks());
    }

    void spend(const Load& load) noexcept { inFlight_ += costOf(load); }
    void refund(const Load& load) noexcept { inFlight_ -= costOf(load); }

    // Channels that only this window stops get their turns in order, as there is room.
    void addWaiting(OutChannel& channel) noexcept {
        if (!std::exchange(channel.awaitsWindow, true)) {
            waiting_.push(channel);
        }
    }
    bool hasTurn() const noexcept { return !waiting_.empty() && hasRoom(); }
    OutChannel& takeTurn() noexcept {
        waiting_.front()->awaitsWindow = false;
        return *waiting_.pop();
    }

private:
    bool hasRoom() const noexcept { return inFlight_ < size_; }

    std::uint64_t size_ = unlimited;
    std::uint64_t inFlight_ = 0;
    IntrusiveList<OutChannel, &OutChannel::nextForWindow> waiting_;
};

} // namespace missive::detail
