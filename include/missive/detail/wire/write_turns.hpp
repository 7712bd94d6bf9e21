// WriteTurns: which channel of a connection may write, and whose turn is next.
//
// A frame needs room in two windows: its channel's, and the connection's. A channel with nothing in
// flight is exempt from the second. Otherwise endpoints that are stuck could use it up, and starve
// the others or freeze a circle.
//
// A large frame also needs a *transfer* while it is in chunks. The peer must hold all of those
// before it can free any, so both their number and their size are limited.
//
// Threads: one at a time. A SendQueue owns it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <missive/detail/base/intrusive_list.hpp>
#include <missive/detail/wire/hello.hpp>
#include <missive/detail/wire/out_channel.hpp>

namespace missive::detail {

class WriteTurns {
public:
    explicit WriteTurns(const Load& window) noexcept : window_(window) {}

    // A peer that offers more than we would does not thereby decide how much we hold for it.
    void open(const Load& theirs, std::uint64_t connectionWindow) noexcept {
        window_ = {std::min(window_.messages, theirs.messages),
                   std::min(window_.bytes, theirs.bytes)};
        connectionWindow_ = connectionWindow;
    }
    void resizeConnectionWindow(std::uint64_t size) noexcept { connectionWindow_ = size; }

    const Load& window() const noexcept { return window_; } // of each channel

    // Any room admits one whole frame. Debt never stops one.
    bool mayStartFrame(const OutChannel& channel) const noexcept {
        return hasCredit(channel) && (hasRoom() || channel.inFlight.load.messages == 0);
    }
    bool mayWrite(const OutChannel& channel) const noexcept {
        return !channel.backlog.empty() && (mayStartFrame(channel) || channel.isInChunks());
    }

    void spend(OutChannel& channel, const Credit& credit) noexcept {
        channel.inFlight += credit;
        inFlight_ += costOf(credit.load);
    }
    void confirm(OutChannel& channel, const Credit& credit) {
        channel.confirm(credit);
        inFlight_ -= costOf(credit.load);
        lineUp(channel);
    }

    void lineUp(OutChannel& channel) noexcept {
        if (mayWrite(channel)) {
            join(line_, channel);
        } else if (!channel.backlog.empty() && hasCredit(channel) &&
                   !std::exchange(channel.awaitsWindow, true)) {
            awaitingWindow_.push(channel);
        }
    }

    bool hasNext() const noexcept {
        return !line_.empty() || !awaitingTransfer_.empty() ||
               (!awaitingWindow_.empty() && hasRoom());
    }

    // By now the channel may have nothing that it can write.
    OutChannel& takeNext() noexcept {
        if (OutChannel* const waiting = hasRoom() ? awaitingWindow_.pop() : nullptr) {
            waiting->awaitsWindow = false;
            join(line_, *waiting);
        }
        const bool mayResume = hasFreeTransfer() && !awaitingTransfer_.empty();
        OutChannel& channel = *(mayResume ? awaitingTransfer_ : line_).pop();
        channel.isInLine = false;
        return channel;
    }

    bool hasTransfers() const noexcept { return transfers_ != 0; }

    // If it returns false, the channel gets its next turn when a transfer is free.
    bool beginTransfer(OutChannel& channel, std::size_t frameSize) noexcept {
        if (!hasFreeTransfer()) {
            join(awaitingTransfer_, channel);
            return false;
        }
        channel.transfer = static_cast<std::uint8_t>(std::countr_one(transfers_));
        transfers_ ^= 1U << channel.transfer;
        inTransfer_ += frameSize;
        return true;
    }
    void endTransfer(const OutChannel& channel, std::size_t frameSize) noexcept {
        transfers_ ^= 1U << channel.transfer;
        inTransfer_ -= frameSize;
    }

private:
    using Line = IntrusiveList<OutChannel, &OutChannel::nextInLine>;

    static void join(Line& line, OutChannel& channel) noexcept {
        if (!std::exchange(channel.isInLine, true)) {
            line.push(channel);
        }
    }

    bool hasCredit(const OutChannel& channel) const noexcept {
        return !channel.inFlight.load.reaches(window_);
    }
    bool hasRoom() const noexcept { return inFlight_ < connectionWindow_; }
    bool hasFreeTransfer() const noexcept {
        return !hasTransfers() || (std::cmp_less(std::popcount(transfers_), mostTransfers) &&
                                   inTransfer_ < connectionWindow_);
    }

    Load window_;
    std::uint64_t connectionWindow_ = noConnectionWindow;
    std::uint64_t inFlight_ = 0; // the cost of what all channels have in flight
    Line line_;
    Line awaitingTransfer_;
    IntrusiveList<OutChannel, &OutChannel::nextForWindow> awaitingWindow_;
    unsigned transfers_ = 0; // a bit for each
    std::uint64_t inTransfer_ = 0;
};

} // namespace missive::detail
