// StallDetector: decides which of a peer's requests must wait because its answers pile up here.
//
// Answers need no credit, so this is what slows them, well before the peer's budget refuses one.
// Large replies stall only the endpoints that have one unwritten, until they come to so much that
// everything stalls. A stall ends at half the amount that began it.
//
// Threads: one at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <missive/detail/wire/env_budget.hpp>
#include <missive/detail/wire/send_queue.hpp>

namespace missive::detail {

class StallDetector {
public:
    explicit StallDetector(const RpcEnvConfig& config) noexcept
        : limit_(std::max(config.mailboxBytes, 4 * SendQueue::batchSize)),
          largestReply_(config.maxMessageBytes) {}

    bool stallsAny() const noexcept { return level_ != Level::Flowing; }
    bool stalls(const SendQueue& queue, ChannelId channel) const noexcept {
        return level_ == Level::All || (stallsAny() && queue.hasLargeReplies(channel));
    }

    // Returns stallsAny().
    bool onGrown(const AnswerBytes& answers, const EnvBudget& env) noexcept {
        level_ = std::max(level_, levelOf(answers, env));
        return stallsAny();
    }

    // Returns whether some channel may have stopped being stalled.
    bool onShrunk(const AnswerBytes& answers, const EnvBudget& env) noexcept {
        level_ = levelOf(answers, env);
        return level_ != Level::All;
    }

private:
    enum class Level : std::uint8_t { Flowing, LargeReplies, All };

    Level levelOf(const AnswerBytes& answers, const EnvBudget& env) const noexcept {
        const std::uint64_t limit = std::min(limit_, env.window());
        const auto limitFor = [&](Level level) { return level_ >= level ? limit / 2 : limit; };
        if (answers.ready >= limitFor(Level::All) ||
            answers.large >=
                std::min(limitFor(Level::All) + 2 * largestReply_, env.widestWindow())) {
            return Level::All;
        }
        return answers.ready + answers.notBegun >= limitFor(Level::LargeReplies)
                   ? Level::LargeReplies
                   : Level::Flowing;
    }

    std::uint64_t limit_;
    std::uint64_t largestReply_;
    Level level_ = Level::Flowing;
};

} // namespace missive::detail
