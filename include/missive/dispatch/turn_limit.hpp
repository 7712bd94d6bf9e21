// TurnLimit: when an endpoint's turn is over. After so many messages, or about a millisecond.
#pragma once

#include <bit>
#include <chrono>

#include <missive/core/time.hpp>
#include <missive/dispatch/job.hpp>

namespace missive::detail {

class TurnLimit {
public:
    // Without a watchdog to raise the flag, the turn reads the clock itself, ever more rarely.
    TurnLimit(bool isStreamedTo, bool isWatched, const YieldFlag& shouldYield) noexcept
        : shouldYield_(shouldYield), budget_(isStreamedTo ? streamedPerTurn : messagesPerTurn),
          isWatched_(isWatched) {
        if (!isWatched_) [[unlikely]] {
            deadline_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
        }
    }

    void countMessage() noexcept {
        ++opened_;
        if (!isWatched_ && std::has_single_bit(opened_) &&
            std::chrono::steady_clock::now() > deadline_) [[unlikely]] {
            budget_ = opened_;
        }
    }

    bool isSpent() const noexcept { return opened_ == budget_; }
    bool isReached() const noexcept { return isSpent() || shouldYield_; }

private:
    // Long enough to spread the cost of a turn, short enough for replies to be written meanwhile.
    static constexpr unsigned messagesPerTurn = 128;
    // The end of a turn takes the mailbox's cache line from a sender that is streaming.
    static constexpr unsigned streamedPerTurn = 1024;

    const YieldFlag& shouldYield_;
    unsigned opened_ = 0;
    unsigned budget_;
    bool isWatched_;
    TimePoint deadline_;
};

} // namespace missive::detail
