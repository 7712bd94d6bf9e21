// How an outbox hands its contents to the writer. Channels with a backlog take turns, a batch or a
// chunk at a time, so that a large message delays the others by little.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/outbox.hpp>

namespace missive::detail {

inline const Outbox::Batch& Outbox::takeBatch() {
    const Locked guard(lock_);
    if (isSpeaking()) {
        putCredit();
        if (std::exchange(owesPong_, false)) {
            emitFrame(FrameKind::Pong, {});
        }
        const std::size_t until = ready_.size() + batchSize;
        while (!line_.empty() && ready_.size() < until && batch_.chunk.empty()) {
            Channel& channel = *line_.front();
            line_.pop_front();
            channel.isInLine = false;
            writeBacklog(channel, until);
            lineUp(channel);
        }
        if (state_ == State::Draining && batch_.chunk.empty() && !hasBacklog()) {
            emitFrame(FrameKind::Goodbye, {});
            state_ = State::Silent;
        }
    }
    if (hasLostBytes_) [[unlikely]] {
        ready_.clear();
        batch_.chunk = {};
    }
    batch_.frames.swap(ready_);
    return batch_;
}

// After Idle the writer's role and its reference are gone.
inline Outbox::AfterBatch Outbox::endBatch() {
    batch_.frames.clear();
    batch_.chunk = {};
    batch_.chunkOwner = nullptr;

    RetryingVector<Action> resumed;
    Locked guard(lock_);
    if (isStalled_ && unwritten() < stallSize() / 2) {
        isStalled_ = false;
        resumed.swap(onFlowing_);
    }
    const bool hasNews = !line_.empty() || !owed_.empty() || owesPong_ ||
                         (state_ == State::Draining && !hasBacklog());
    AfterBatch next = isClosed() ? AfterBatch::Closed : AfterBatch::Idle;
    if ((!ready_.empty() && (!isCorked_ || isClosed())) || ready_.size() >= corkSize ||
        (isSpeaking() && hasNews)) {
        next = AfterBatch::More;
    }
    hasWriter_ = next != AfterBatch::Idle;
    guard.unlock();
    for (const auto& resume : resumed) {
        resume();
    }
    if (next == AfterBatch::Idle) {
        release();
    }
    return next;
}

inline void Outbox::sendCredit() noexcept {
    Locked guard(lock_);
    isCreditDue_ = false;
    if (!isClosed() && !owed_.empty()) {
        unlockAndWrite(guard, WriteBy::Worker);
    }
}

// A flag, not a frame: pings from a peer that does not read must not pile up.
inline void Outbox::sendPong() noexcept {
    Locked guard(lock_);
    owesPong_ = true;
    unlockAndWrite(guard, WriteBy::Worker);
}

// While corked, sends from plain threads gather until they fill a batch. Anything else uncorks.
inline void Outbox::cork() noexcept {
    const Locked guard(lock_);
    isCorked_ = true;
}

inline void Outbox::uncork(bool staysCorked) noexcept {
    Locked guard(lock_);
    const bool isWriter = !isClosed() && !ready_.empty() && claimWriter();
    isCorked_ = staysCorked;
    guard.unlock();
    if (isWriter) {
        startWriter(WriteBy::Anyone);
    }
}

inline void Outbox::trimBuffers() noexcept {
    const Locked guard(lock_);
    if (!hasWriter_ && ready_.empty()) {
        ready_ = {};
        batch_.frames = {};
    }
}

// Only a peer that ignores its credit and does not read can bring this about.
inline bool Outbox::isSwamped() const noexcept {
    if (!isStalled_) {
        return false;
    }
    const Locked guard(lock_);
    return ready_.size() > std::max(runtime_->config.maxBacklogBytes, 4 * stallSize());
}

// The rest is called with the lock held.

inline void Outbox::putCredit() {
    for (const Ptr<Account>& account : owed_) {
        const Tally credit = std::exchange(account->owed, {});
        account->granted += credit;
        emitFrame(FrameKind::Credit, {}, account->channel, credit.load.messages, credit.load.bytes,
                  credit.sends);
    }
    owed_.clear();
    owedInAll_ = {};
}

inline void Outbox::writeBacklog(Channel& channel, std::size_t until) {
    while (channel.mayWrite(hello_.window) && ready_.size() < until) {
        Parcel& parcel = channel.backlog.front();
        if (parcel.inChunks || parcel.frames.size() > largestFrame) {
            writeChunk(channel);
            return;
        }
        const std::size_t size = load<std::uint32_t>(parcel.frames.data() + parcel.taken);
        commit(channel, parcel, size);
        emit([&] { ready_.append(parcel.frames.bytes().subspan(parcel.taken, size)); });
        parcel.taken += size;
        if (parcel.taken == parcel.frames.size()) {
            channel.backlog.pop_front();
        }
    }
}

inline void Outbox::writeChunk(Channel& channel) {
    Parcel& parcel = channel.backlog.front();
    if (!parcel.inChunks) {
        if (transfers_ == mostTransfers) {
            return;
        }
        ++transfers_;
        commit(channel, parcel, parcel.frames.size());
        parcel.inChunks = std::allocate_shared<ByteBuffer>(RetryingAllocator<ByteBuffer>(),
                                                           std::move(parcel.frames));
    }
    const Bytes whole = parcel.inChunks->bytes();
    // Chunks of one size, so that the last is not a write of a few bytes.
    const std::size_t left = whole.size() - parcel.taken;
    const std::size_t chunks = (left + largestChunk - 1) / largestChunk;
    batch_.chunk = whole.subspan(parcel.taken, (left + chunks - 1) / chunks);
    batch_.chunkOwner = parcel.inChunks;

    emit([&] {
        const std::size_t start = ready_.size();
        beginFrame(ready_, FrameKind::Chunk, channel.id, static_cast<std::uint32_t>(whole.size()));
        store(ready_.data() + start,
              static_cast<std::uint32_t>(ready_.size() - start + batch_.chunk.size()));
    });
    parcel.taken += batch_.chunk.size();
    if (parcel.taken == whole.size()) {
        --transfers_;
        channel.backlog.pop_front();
    }
}

// The parcel's next frame can no longer be recalled.
inline void Outbox::commit(Channel& channel, Parcel& parcel, std::size_t size) {
    std::byte* const frame = parcel.frames.data() + parcel.taken;
    channel.queued -= Tally::of(kindOf({frame, size}), size);
    if (&channel != &replies_) {
        book(channel, frame, size);
    }
    if (PendingAsk* const ask = asks_.find(parcel.askId)) {
        ask->unsentIn = nullptr;
    }
}

inline bool Outbox::hasBacklog() const noexcept {
    return !replies_.backlog.empty() || std::ranges::any_of(channels_, [](const auto& named) {
        return !named.second.backlog.empty();
    });
}

} // namespace missive::detail
