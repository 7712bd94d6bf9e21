// EnvBudget: how much all the peers of an env make it hold, and what follows from that.
//
// As the total grows, the measures become harsher:
//
//   up to 3/8 of the bound   the windows of the connections narrow, which slows honest senders
//   from 4/8                 peers are not read, so that the rest is left for what frees memory
//   up to 5/8                one that has begun a large frame may yet finish it
//   up to 6/8                replies are kept, and peers that owe a reply are read
//   at the bound             new peers are refused
//
// The last quarter is for the small amounts that any peer may always hold (see PeerBudget), and for
// the gaps that the allocator keeps, which came to 700 MiB with 1,000 hostile peers.
//
// Threads: any. The total is only a number to decide by and guards no data, so it is relaxed.
// Ownership: the env's connections and their outboxes.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdint>

#include <missive/api/config.hpp>
#include <missive/detail/base/counted.hpp>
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
          eighth_(std::max<std::uint64_t>(config.maxBytesForAllPeers / 8, 2 * largest_ / 6 + 1)),
          readLimit_(std::min(4 * eighth_, 5 * eighth_ - largest_)) {}

    std::uint64_t peerBound() const noexcept { return peerBound_; }
    std::uint64_t total() const noexcept { return total_.load(std::memory_order_relaxed); }

    // One peer's part of the total has changed.
    void replace(std::uint64_t before, std::uint64_t after) noexcept {
        total_.fetch_add(after - before, std::memory_order_relaxed);
    }

    // Half a bound, since one frame of the largest size may pass a window.
    std::uint64_t widestWindow() const noexcept { return std::min(peerBound_, 6 * eighth_) / 2; }

    // A share of what is left, so that any number of peers fit. As a power of two it seldom
    // changes.
    [[gnu::noinline]] std::uint64_t window() const noexcept {
        const std::uint64_t end = readLimit_ / 4 * 3;
        const std::uint64_t left = end - std::min(end, total());
        return std::clamp(std::bit_floor(left / 2), narrowestWindow, widestWindow());
    }

    bool mayRead() const noexcept { return total() < readLimit_; }
    bool mayFinishFrames() const noexcept { return total() < readLimit_ + eighth_; }
    bool hasRoomFor(std::uint64_t bytes) const noexcept { return total() + bytes <= 6 * eighth_; }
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
    const std::uint64_t readLimit_;
    std::atomic<std::uint64_t> total_{0};
};

} // namespace missive::detail
