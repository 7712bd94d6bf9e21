// StallDetector: decides which of a peer's requests must wait because its answers pile up here.
//
// Answers need no credit, so this is all that bounds them. Large replies stall only the endpoints
// that have one unwritten, until they come to so much that everything stalls. A stall ends at half
// the amount that began it.
//
// Threads: one at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <missive/api/config.hpp>
#include <missive/detail/wire/send_queue.hpp>

namespace missive::detail {

class StallDetector {
public:
    explicit StallDetector(const RpcEnvConfig& config) noexcept
        : limit_(std::max(config.mailboxBytes, 4 * SendQueue::batchSize)),
          largestReply_(config.maxMessageBytes), hardLimit_(config.maxBacklogBytes) {}

    bool stallsAny() const noexcept { return level_ != Level::Flowing; }
    bool stalls(const SendQueue& queue, ChannelId channel) const noexcept {
        return level_ == Level::All || (stallsAny() && queue.hasLargeReplies(channel));
    }

    // Only a peer that ignores its credit and does not read can bring this about.
    bool isSwamped(const SendQueue& queue) const noexcept {
        return queue.ready().size() > hardLimit_ && queue.ready().size() / 4 > limit_;
    }

    // Returns stallsAny().
    bool onGrown(const SendQueue& queue) noexcept {
        level_ = std::max(level_, levelOf(queue));
        return stallsAny();
    }

    // Returns whether some channel may have stopped being stalled.
    bool onShrunk(const SendQueue& queue) noexcept {
        level_ = levelOf(queue);
        return level_ != Level::All;
    }

private:
    enum class Level : std::uint8_t { Flowing, LargeReplies, All };

    Level levelOf(const SendQueue& queue) const noexcept {
        const auto limitFor = [&](Level level) { return level_ >= level ? limit_ / 2 : limit_; };
        const std::size_t ready = queue.ready().size();
        if (ready >= limitFor(Level::All) ||
            queue.heldReplyBytes() >= limitFor(Level::All) + 2 * largestReply_) {
            return Level::All;
        }
        return ready + queue.queuedReplyBytes() >= limitFor(Level::LargeReplies)
                   ? Level::LargeReplies
                   : Level::Flowing;
    }

    std::size_t limit_;
    std::size_t largestReply_;
    std::size_t hardLimit_;
    Level level_ = Level::Flowing;
};

} // namespace missive::detail
