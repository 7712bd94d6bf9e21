// Heartbeat: what an env does now and then while it has connections. It gives each its beat, and
// frees the large buffers that were kept for reuse.
//
// Threads: the I/O executor. Ownership: the network, which a pending step keeps alive.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include <missive/detail/net/connection_set.hpp>

namespace missive::detail {

class Heartbeat {
public:
    Heartbeat(ConnectionOwner& owner, const ConnectionSet& connections) noexcept
        : owner_(owner), connections_(connections) {}

    // Call this for each new connection.
    void start() {
        repeat(isBeating_, interval(), &Heartbeat::beat);
        repeat(isTrimming_, std::chrono::seconds(5), &Heartbeat::trimSpareBlocks);
    }

private:
    // Takes the step after each period, for as long as it returns true.
    [[gnu::cold]] void repeat(bool& isPending, Duration period, bool (Heartbeat::*step)() const) {
        if (!std::exchange(isPending, true)) {
            owner_.io().after(period, [this, alive = Ptr(&owner_), &isPending, period, step] {
                isPending = false;
                if ((this->*step)()) {
                    repeat(isPending, period, step);
                }
            });
        }
    }

    // Three beats fit into the timeout, whatever the setting.
    Duration interval() const noexcept {
        const RpcEnvConfig& config = owner_.runtime().config;
        return std::min<Duration>(config.heartbeatInterval, config.heartbeatTimeout / 3);
    }

    [[gnu::cold]] bool beat() const {
        for (const Ptr<Connection>& connection : connections_.all()) {
            connection->beat(interval());
        }
        return connections_.size() > 0;
    }

    // Handlers may go on freeing buffers for a while after the last connection has gone.
    bool trimSpareBlocks() const { return LargeBlocks::trim() || connections_.size() > 0; }

    ConnectionOwner& owner_;
    const ConnectionSet& connections_;
    bool isBeating_ = false;
    bool isTrimming_ = false;
};

} // namespace missive::detail
