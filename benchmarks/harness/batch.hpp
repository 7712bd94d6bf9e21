// Batch: a numbered run of messages, with its checksum and latencies. measure() reuses one batch
// for the warm-up and for the timed run.
//
// Threads: next() and complete() belong to one thread or endpoint at a time. Anyone may settle().
// Once the last message is settled the batch may be reset, so nobody may look at it again.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <vector>

#include "harness/checksum.hpp"
#include "harness/options.hpp"

namespace bench {

using Clock = std::chrono::steady_clock;

// Travels round a ring, standing for every `inFlight`-th message.
struct Token {
    Count index = 0;
    Count sum = 0;
};

class Batch {
public:
    explicit Batch(const Options& options, Count payloadDigest = 0)
        : options_(options), payloadDigest_(payloadDigest) {}

    const Options& options() const { return options_; }
    Count count() const { return count_; }

    // How many asks or tokens to start with.
    Count window() const { return std::min(options_.inFlight, count_); }

    // Asking: the next message. One ask at a time is timed, which keeps the clock off most of them.
    Pair next() {
        pace(issued_);
        const Pair pair = pairFor(issued_++);
        if (options_.latencies && !timed_) {
            timed_ = {.reply = answer(pair, payloadDigest_), .start = Clock::now()};
        }
        return pair;
    }

    // Asking: takes a reply. True means that the caller owes one more ask.
    bool complete(Count reply) {
        if (timed_ && timed_->reply == reply) {
            latencies_.push_back(Clock::now() - timed_->start);
            timed_.reset();
        }
        replySum_ += reply;
        const bool askAgain = completed_ + options_.inFlight < count_;
        if (++completed_ == count_) {
            settle(replySum_, count_);
        }
        return askAgain;
    }

    // Streaming: sends one sender's share of the batch, and returns its size.
    Count sendShare(Count sender, auto send) const {
        Count sent = 0;
        for (Count index = sender; index < count_; index += options_.senders, ++sent) {
            pace(index);
            send(pairFor(index));
        }
        return sent;
    }

    // In a ring: counts one hop. False means that the token has finished.
    bool advance(Token& token) {
        token.sum += answer(pairFor(token.index));
        token.index += options_.inFlight;
        if (token.index < count_) {
            return true;
        }
        settle(token.sum, token.index / options_.inFlight);
        return false;
    }

    // Reports that `messages` more have been handled, and what their answers add up to.
    void settle(Count sum, Count messages);

    void reset(Count count);

    // Waits until every message is settled. Throws if the checksum is wrong.
    void wait() const;

    const std::vector<Clock::duration>& latencies() const { return latencies_; }

private:
    struct TimedAsk {
        Count reply = 0;
        Clock::time_point start;
    };

    void pace(Count index) const {
        if (options_.rate > 0) {
            sleepUntilDue(index);
        }
    }
    void sleepUntilDue(Count index) const;

    Options options_;
    Count payloadDigest_;
    Count count_ = 0;
    Clock::time_point start_;

    Count issued_ = 0;
    Count completed_ = 0;
    Count replySum_ = 0;
    std::optional<TimedAsk> timed_;
    std::vector<Clock::duration> latencies_;

    // On a cache line of their own: settling must not slow those who read the fields above.
    alignas(64) std::atomic<Count> sum_ = 0;
    std::atomic<Count> unsettled_ = 0;
    std::atomic<bool> isSettled_ = false;
};

} // namespace bench
