// SendQueue: everything on its way to one peer, from before the handshake until the goodbye.
// Frames come in, and batches go out.
//
// A small frame that may be written goes straight to the ready buffer. Channels with a backlog take
// turns, a batch or a chunk at a time, so that a large message delays the others by little. The
// large replies of each endpoint take turns too, as a channel that needs no credit.
//
// Threads: one at a time.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/wire/batch.hpp>
#include <missive/detail/wire/channel_table.hpp>
#include <missive/detail/wire/write_turns.hpp>

namespace missive::detail {

// The frames that need no credit, and are not written yet.
struct AnswerBytes {
    std::uint64_t ready = 0;    // small ones
    std::uint64_t large = 0;    // large replies
    std::uint64_t notBegun = 0; // of those
    std::uint64_t inBatch = 0;  // of either kind

    std::uint64_t total() const noexcept { return ready + large + inBatch; }
};

class SendQueue {
public:
    // How much may be committed to the socket ahead of a message for another endpoint.
    static constexpr std::size_t batchSize = std::size_t{256} << 10U;

    // Our own window stands in until open().
    explicit SendQueue(const Load& window) noexcept : turns_(window) {}

    bool isClosed() const noexcept { return state_ == State::Closed; }
    bool isSpeaking() const noexcept { return state_ < State::Silent; }
    const Load& window() const noexcept { return turns_.window(); }
    const ChannelTable& channels() const noexcept { return channels_; }
    bool hasQueuedSends() const noexcept { return queued_.sends > 0; }
    bool isUnsent(std::uint64_t askId) const noexcept { return unsentAsks_.contains(askId); }

    // 1 is full. Whoever waits for room waits for an eighth of it, to be woken less often.
    double fill(const OutChannel& channel) const noexcept {
        return channel.load().fractionOf(window());
    }
    bool isFull(const OutChannel& channel) const noexcept {
        return channel.load().reaches(window());
    }
    bool hasDrained(const OutChannel& channel) const noexcept { return fill(channel) <= 7.0 / 8; }

    // Frames that need no credit are put here, while isSpeaking().
    FrameBuffer& ready() noexcept { return ready_; }
    const FrameBuffer& ready() const noexcept { return ready_; }

    const AnswerBytes& answers() const noexcept { return answers_; }
    bool hasLargeReplies(ChannelId askedOn) const noexcept { return replies_.contains(askedOn); }

    // Whether refill() has more to offer than the ready buffer.
    bool hasTurns() const noexcept {
        return state_ != State::Connecting && isSpeaking() && (turns_.hasNext() || mayLeave());
    }

    // The channel stays valid until it is detached, or the queue is closed.
    OutChannel& attach(const std::string& name) {
        OutChannel& channel = channels_.findOrAdd(name);
        ++channel.refs;
        return channel;
    }
    void detach(OutChannel& channel) noexcept {
        --channel.refs;
        reclaimIfIdle(channel);
    }
    void reclaimIfIdle(OutChannel& channel) noexcept {
        channels_.reclaimIfIdle(channel, isSpeaking() ? &ready_ : nullptr);
    }

    // Returns whether the frame went to the ready buffer, rather than to the channel's backlog.
    // Sending all by way of the backlog costs a one-way stream 26%.
    [[gnu::always_inline]] bool push(OutChannel& channel, ByteBuffer& frame, std::uint64_t askId) {
        if (state_ == State::Open && channel.backlog.empty() && turns_.mayStartFrame(channel) &&
            frame.size() <= largestFrame && ready_.size() < batchSize) [[likely]] {
            spendCredit(channel, frame.data(), frame.size());
            ready_.append(frame.bytes());
            return true;
        }
        enqueue(channel, frame, askId);
        return false;
    }

    void countNotice(OutChannel& channel) noexcept { channels_.addNotice(channel); }

    // Any frame that needs no credit. `askedOn` is the peer's channel that it answers.
    void pushAnswer(ByteBuffer& frame, ChannelId askedOn) {
        if (frame.size() <= largestFrame) [[likely]] {
            ready_.append(frame.bytes());
            answers_.ready += frame.size();
            return;
        }
        answers_.notBegun += frame.size();
        answers_.large += frame.size();
        OutChannel& replies = replies_[askedOn];
        replies.id = askedOn;
        enqueue(replies, frame, 0);
    }

    // Discards an ask that is still unsent, and returns its channel. Otherwise null.
    [[gnu::cold]] OutChannel* recall(std::uint64_t askId) noexcept {
        const auto unsent = unsentAsks_.extract(askId);
        if (!unsent) {
            return nullptr;
        }
        const auto [channel, place] = unsent.mapped();
        dequeue(*channel, {{1, (*place)->bytes.size()}});
        channel->backlog.erase(place);
        return channel;
    }

    OutChannel& onCredit(ChannelId id, const Credit& credit) {
        OutChannel* const channel = channels_.find(id);
        if (channel == nullptr) {
            violate("it gave credit for no channel");
        }
        turns_.confirm(*channel, credit);
        channels_.limitNotices(*channel);
        return *channel;
    }

    void open(const Load& theirs, std::uint64_t connectionWindow = noConnectionWindow) noexcept {
        turns_.open(theirs, connectionWindow);
        state_ = State::Open;
    }

    void resizeConnectionWindow(std::uint64_t size) noexcept {
        turns_.resizeConnectionWindow(size);
    }

    // Says goodbye once the backlogs are written.
    void drain() noexcept { state_ = state_ == State::Open ? State::Draining : state_; }

    // Keeps only the ready buffer. What it returns has the channels and the unsent asks.
    [[gnu::cold]] SendQueue close() noexcept {
        SendQueue rest = std::exchange(*this, SendQueue(window()));
        ready_ = std::move(rest.ready_);
        state_ = State::Closed;
        return rest;
    }

    // Before open(): moves every backlog to `other`, where an ask has the id `renumber(id)`.
    template <std::invocable<std::uint64_t> Renumber>
    [[gnu::cold]] void moveInto(SendQueue& other, const Renumber& renumber) {
        for (auto& [name, channel] : channels_.all()) {
            OutChannel& target = other.channels_.findOrAdd(name);
            while (!channel.backlog.empty()) {
                const auto place = channel.backlog.begin();
                target.backlog.splice(target.backlog.end(), channel.backlog, place);
                if (QueuedFrames& frames = **place; frames.askId != 0) {
                    frames.askId = renumber(frames.askId);
                    store(frames.bytes.data() + askIdOffset, frames.askId);
                    other.unsentAsks_[frames.askId] = {&target, place};
                }
            }
            target.queued += std::exchange(channel.queued, {});
            for (const MessageType* type : channel.sendTypes.values()) {
                target.noteSendType(*type);
            }
            other.turns_.lineUp(target);
        }
        other.queued_ += queued_;
        close();
    }

    // The batch must have been written.
    void refill(Batch& batch) {
        if (mayLeave()) [[unlikely]] {
            ready_.put(FrameKind::Goodbye, {});
            state_ = State::Silent;
        }
        for (std::size_t size = 0;
             hasTurns() && !mayLeave() && size < batchSize && !batch.hasChunk();) {
            OutChannel& channel = turns_.takeNext();
            while (turns_.mayWrite(channel) && !channel.backlog.front()->isLarge() &&
                   size < batchSize) {
                size += takeFrames(channel, batch);
            }
            if (turns_.mayWrite(channel) && size < batchSize) {
                takeChunk(channel, batch);
            }
            endTurn(channel);
        }
        batch.takeReady(ready_);
        answers_.inBatch += std::exchange(answers_.ready, 0);
    }
    void onWritten() noexcept { answers_.inBatch = 0; }

private:
    enum class State : std::uint8_t {
        Connecting,
        Open,
        Draining,
        Silent, // said goodbye; the peer's last credit is still to come
        Closed,
    };
    struct UnsentAsk {
        OutChannel* channel;
        OutChannel::Backlog::iterator place;
    };

    bool mayLeave() const noexcept {
        return state_ == State::Draining && queued_.load.messages == 0 && !turns_.hasTransfers();
    }

    void spendCredit(OutChannel& channel, std::byte* frame, std::size_t size) {
        if (channel.id == noChannel) [[unlikely]] {
            channels_.open(channel, ready_);
        }
        store(frame + channelOffset, channel.id);
        turns_.spend(channel, Credit::of(kindOf({frame, size}), size));
    }

    void enqueue(OutChannel& channel, ByteBuffer& frame, std::uint64_t askId) {
        queued_ += Credit::of(kindOf(frame.bytes()), frame.size());
        const auto place = channel.enqueue(frame, askId);
        if (askId != 0) {
            unsentAsks_[askId] = {&channel, place};
        }
        turns_.lineUp(channel);
    }
    void dequeue(OutChannel& channel, const Credit& amount) noexcept {
        channel.queued -= amount;
        queued_ -= amount;
    }

    void endTurn(OutChannel& channel) noexcept {
        if (!channel.backlog.empty()) {
            turns_.lineUp(channel);
        } else if (channel.name.empty()) {
            replies_.erase(replies_.find(channel.id));
        } else {
            reclaimIfIdle(channel);
        }
    }

    // The frame at `offset` of the backlog's front can no longer be recalled. Returns its size.
    std::size_t commit(OutChannel& channel, std::size_t offset) {
        QueuedFrames& frames = *channel.backlog.front();
        std::byte* const frame = frames.bytes.data() + offset;
        const std::size_t size = load<std::uint32_t>(frame);
        dequeue(channel, Credit::of(kindOf({frame, size}), size));
        if (channel.name.empty()) {
            answers_.notBegun -= size;
        } else {
            spendCredit(channel, frame, size);
        }
        if (frames.askId != 0) {
            unsentAsks_.erase(frames.askId);
        }
        return size;
    }

    std::size_t takeFrames(OutChannel& channel, Batch& batch) {
        QueuedFrames& frames = *channel.backlog.front();
        std::size_t size = 0;
        while (frames.taken + size < frames.bytes.size() && turns_.mayWrite(channel)) {
            size += commit(channel, frames.taken + size);
        }
        batch.addFrames(frames, size);
        if (frames.taken == frames.bytes.size()) {
            channel.backlog.pop_front();
        }
        return size;
    }

    void takeChunk(OutChannel& channel, Batch& batch) {
        QueuedFrames& frame = *channel.backlog.front();
        if (!channel.isInChunks()) {
            if (!turns_.beginTransfer(channel, frame.bytes.size())) {
                return;
            }
            commit(channel, 0);
        }
        const bool isReply = channel.name.empty();
        batch.addChunk(frame, std::min(frame.bytes.size() - frame.taken, largestChunk),
                       isReply ? ChannelTable::idOfReply(channel.transfer) : channel.id);
        if (frame.taken == frame.bytes.size()) {
            turns_.endTransfer(channel, frame.taken);
            answers_.large -= isReply ? frame.taken : 0;
            answers_.inBatch += isReply ? frame.taken : 0;
            channel.backlog.pop_front();
        }
    }

    State state_ = State::Connecting;
    WriteTurns turns_;
    FrameBuffer ready_;
    Credit queued_; // in all the backlogs
    AnswerBytes answers_;
    ChannelTable channels_;
    RetryingMap<ChannelId, OutChannel> replies_; // by the peer's channel, which is their id too
    RetryingMap<std::uint64_t, UnsentAsk> unsentAsks_;
};

} // namespace missive::detail
