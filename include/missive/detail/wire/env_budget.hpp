// EnvBudget: how much all the peers of an env make it hold, and what follows from that.
//
// As the total grows, the measures become harsher. With the default settings:
//
//   up to 672 MiB    the windows of the connections narrow, which slows honest senders
//   from 896 MiB     peers are not read
//   up to 1,408 MiB  one at a time may finish the large frames that it has begun
//   up to 1,536 MiB  replies are kept
//   up to the bound  peers that owe a reply are read; beyond it new peers are refused
//
// Half-read frames and unwritten replies are not freed by waiting. So each of the two is stopped
// where there is still room for all the frames that one peer may have begun. The last quarter also
// covers the gaps that the allocator keeps, which came to 700 MiB with 1,000 hostile peers.
//
// Threads: any.
// Ownership: the env's connections and their outboxes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include <missive/api/config.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/gauge.hpp>
#include <missive/detail/base/text.hpp>

namespace missive::detail {

class EnvBudget final : public Counted {
public:
    // A peer that holds less is always read.
    static constexpr std::uint64_t smallHolding = std::uint64_t{64} << 10U;
    // A peer that keeps to this window stays below that.
    static constexpr std::uint64_t narrowestWindow = smallHolding / 2;

    // A request of the largest size must fit beside its reply, and beside a few small things.
    explicit EnvBudget(const RpcEnvConfig& config) noexcept
        : largest_(config.maxMessageBytes + 2 * smallHolding),
          peerBound_(std::max<std::uint64_t>(config.maxBytesPerPeer, 2 * largest_)),
          eighth_(std::max<std::uint64_t>(config.maxBytesForAllPeers / 8, largest_ / 2 + 1)),
          replyLimit_(6 * eighth_ + eighth_ / 2 - largest_),
          finishLimit_(replyLimit_ - eighth_ / 2),
          readLimit_(finishLimit_ - (eighth_ + largest_) - eighth_ / 2) {}

    std::uint64_t peerBound() const noexcept { return peerBound_; }
    std::uint64_t total() const noexcept { return held.value(); }

    Gauge held; // each peer's budget keeps its part up to date

    // One frame of the largest size may pass a window, and the bounds leave room for that.
    std::uint64_t widestWindow() const noexcept { return std::min(peerBound_ / 2, eighth_); }

    // A share of what is left, so that any number of peers fit. As a power of two it seldom
    // changes.
    [[gnu::noinline]] std::uint64_t window() const noexcept {
        const std::uint64_t end = readLimit_ / 4 * 3;
        const std::uint64_t left = end - std::min(end, total());
        return std::clamp(std::bit_floor(left / 2), narrowestWindow, widestWindow());
    }

    bool mayRead() const noexcept { return total() < readLimit_; }
    bool mayFinishFrames() const noexcept { return total() < finishLimit_; }
    bool hasRoomForReply(std::uint64_t bytes) const noexcept {
        return total() + bytes <= replyLimit_;
    }
    bool isExhausted() const noexcept { return total() >= 8 * eighth_; }

    // These name the limits in errors.
    [[gnu::cold]] std::string onePeerIsFull() const {
        return join({"what is held for the peer has reached maxBytesPerPeer (", peerBound_, ")"});
    }
    [[gnu::cold]] std::string allPeersAreFull() const {
        return join({"what is held for all peers leaves no room within maxBytesForAllPeers (",
                     8 * eighth_, ")"});
    }

private:
    const std::uint64_t largest_;
    const std::uint64_t peerBound_;
    const std::uint64_t eighth_;
    const std::uint64_t replyLimit_;
    const std::uint64_t finishLimit_;
    const std::uint64_t readLimit_;
};

} // namespace missive::detail
