// TurnLimit: when an endpoint's turn is over. After so many messages, about a millisecond, or
// a quarter of its mailbox: senders get their room back at the end of a turn.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstddef>

#include <missive/api/config.hpp>
#include <missive/detail/dispatch/job.hpp>

namespace missive::detail {

class TurnLimit {
public:
    // Without a watchdog to raise the flag, the turn reads the clock itself, ever more rarely.
    TurnLimit(const RpcEnvConfig& config, bool isStreamedTo, bool isWatched,
              const YieldFlag& shouldYield) noexcept
        : shouldYield_(shouldYield),
          budget_(std::min(isStreamedTo ? streamedPerTurn : messagesPerTurn,
                           config.mailboxCapacity / 4 + 1)),
          byteBudget_(config.mailboxBytes / 4), isWatched_(isWatched) {
        if (!isWatched_) [[unlikely]] {
            deadline_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
        }
    }

    void count(std::size_t bytes) noexcept {
        ++opened_;
        bytes_ += bytes;
        if (!isWatched_) [[unlikely]] {
            if (std::has_single_bit(opened_) && std::chrono::steady_clock::now() > deadline_) {
                budget_ = opened_;
            }
        }
    }

    bool isSpent() const noexcept { return opened_ == budget_ || bytes_ > byteBudget_; }
    bool isReached() const noexcept { return isSpent() || shouldYield_; }

private:
    // Long enough to spread the cost of a turn, short enough for replies to be written meanwhile.
    static constexpr std::size_t messagesPerTurn = 128;
    // The end of a turn takes the mailbox's cache line from a sender that is streaming.
    static constexpr std::size_t streamedPerTurn = 1024;

    const YieldFlag& shouldYield_;
    std::size_t opened_ = 0;
    std::size_t bytes_ = 0;
    std::size_t budget_;
    std::size_t byteBudget_;
    bool isWatched_;
    TimePoint deadline_;
};

} // namespace missive::detail
