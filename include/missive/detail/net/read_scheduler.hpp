// ReadScheduler: the connections that wait to be read, for one of two reasons.
//
// *Paused* ones have peers that hold too much. One timer asks them, oldest first, whether they may
// go on. So whoever frees memory has nobody to wake, and room goes to the longest waiting. If all
// of them went on with their large frames, there might be room for none to finish. So that takes
// the *right of way*, which one has at a time.
//
// *Busy* ones have just had a large read, and take turns. The executor serves all that is ready in
// rounds, and a handshake or a small ask needs several. With 1,000 peers that flood, it took up to
// 1.9 s without these turns.
//
// Threads: the I/O executor. Ownership: the env's connections, and its own pending steps.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

#include <missive/detail/base/intrusive_list.hpp>
#include <missive/detail/net/io_queue.hpp>

namespace missive::detail {

class ReadScheduler final : public Counted {
public:
    class Reader {
    public:
        bool isWaiting() const noexcept { return state_ != State::Reading; }

        // It has been paused for so much longer. It may remove itself.
        virtual void retry(Duration waited) = 0;
        // It has kept the right of way from others for so much longer.
        virtual void hurry(Duration waited) = 0;
        // It was busy, and may ask for its turn again.
        virtual void resume() = 0;

    protected:
        ~Reader() = default;

    private:
        friend ReadScheduler;
        enum class State : std::uint8_t { Reading, Paused, Busy };

        Reader* older_ = nullptr;
        Reader* newer_ = nullptr;
        State state_ = State::Reading;
    };

    explicit ReadScheduler(IoQueue& io) noexcept : io_(&io) {}

    // `work` is what the reader's last read took, as so many bytes would. If this returns false,
    // resume() follows.
    bool takeTurn(Reader& reader, std::uint64_t work) {
        if (work < smallestBusyRead) {
            hasServedOthers_ = true;
            return true;
        }
        if (allowance_ <= 0) {
            reader.state_ = Reader::State::Busy;
            busy_.push(reader);
            return false;
        }
        allowance_ -= static_cast<std::int64_t>(work);
        if (allowance_ <= 0) {
            awaitNextRound();
        }
        return true;
    }

    [[gnu::cold]] void pause(Reader& reader) {
        reader.state_ = Reader::State::Paused;
        paused_.push(reader);
        ++pausedCount_;
        retryLater();
    }

    bool hasRightOfWay(const Reader& reader) const noexcept {
        return rightOfWay_[0] == &reader || rightOfWay_[1] == &reader;
    }
    // Peers that owe a reply have one of their own, since the others may be waiting for that reply.
    bool tryTakeRightOfWay(Reader& reader, bool owesReply) noexcept {
        Reader*& holder = rightOfWay_[owesReply ? 1 : 0];
        const bool takes = holder == nullptr && !hasRightOfWay(reader);
        holder = takes ? &reader : holder;
        return takes;
    }
    void giveWay(const Reader& reader) noexcept {
        for (Reader*& holder : rightOfWay_) {
            holder = holder != &reader ? holder : nullptr;
        }
    }

    // Does nothing unless it is waiting.
    [[gnu::noinline]] void remove(Reader& reader) noexcept {
        if (reader.state_ == Reader::State::Paused) {
            nextToRetry_ = nextToRetry_ == &reader ? reader.newer_ : nextToRetry_;
            paused_.remove(reader);
            --pausedCount_;
        } else if (reader.state_ == Reader::State::Busy) {
            busy_.remove(reader);
        }
        reader.state_ = Reader::State::Reading;
    }

private:
    using List = IntrusiveList<Reader, &Reader::newer_, &Reader::older_>;

    static constexpr std::uint64_t smallestBusyRead = std::uint64_t{16} << 10U;
    // The work of busy readers in one round: while others are being served, and otherwise.
    static constexpr std::int64_t sharedRound = std::int64_t{64} << 10U;
    static constexpr std::int64_t fullRound = std::int64_t{1} << 20U;

    [[gnu::noinline]] void awaitNextRound() {
        io_->post([self = Ptr(this)] { self->beginRound(); });
    }

    void beginRound() {
        allowance_ = std::exchange(hasServedOthers_, false) ? allowance_ + sharedRound : fullRound;
        if (allowance_ <= 0) {
            awaitNextRound();
        }
        while (allowance_ > 0 && !busy_.empty()) {
            Reader& reader = *busy_.front();
            remove(reader);
            reader.resume();
        }
    }

    // A longer list is gone through less often, so that waiting takes little of a core.
    [[gnu::cold]] void retryLater() {
        if (pausedCount_ > 0 && !std::exchange(hasTimer_, true)) {
            const Duration pause = std::chrono::microseconds(10'000 + 20 * pausedCount_);
            io_->after(pause, [self = Ptr(this), pause] { self->retryAll(pause); });
        }
    }

    [[gnu::cold]] void retryAll(Duration waited) {
        for (Reader* const holder : rightOfWay_) {
            if (holder != nullptr && holder->state_ != Reader::State::Paused) {
                holder->hurry(waited);
            }
        }
        nextToRetry_ = paused_.front();
        for (std::int64_t left = pausedCount_; left > 0 && nextToRetry_ != nullptr; --left) {
            std::exchange(nextToRetry_, nextToRetry_->newer_)->retry(waited);
        }
        hasTimer_ = false;
        retryLater();
    }

    const Ptr<IoQueue> io_;

    List busy_;
    std::int64_t allowance_ = fullRound; // while it is spent, the next round is awaited
    bool hasServedOthers_ = false;

    List paused_;
    std::array<Reader*, 2> rightOfWay_{};
    Reader* nextToRetry_ = nullptr; // one reader's step may remove another
    std::int64_t pausedCount_ = 0;
    bool hasTimer_ = false;
};

} // namespace missive::detail
