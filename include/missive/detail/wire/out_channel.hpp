// OutChannel: the messages on their way to one endpoint of a peer, and the credit that they need.
//
// What cannot be written at once waits in its backlog, in order: before the handshake, without
// credit, behind a large message, or while the socket is behind. A SendQueue owns it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>

#include <missive/api/message.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/wire/frames.hpp>
#include <missive/detail/wire/wire_id_table.hpp>

namespace missive::detail {

// One ask, one large frame, or a run of small sends. A batch shares it while it is being written.
struct QueuedFrames final : Counted, RetryingNew {
    ByteBuffer bytes;
    std::uint64_t askId = 0;
    std::size_t taken = 0; // by batches, which point into `bytes`: so it may no longer grow

    bool isLarge() const noexcept { return bytes.size() > largestFrame; }
};

struct OutChannel {
    using Backlog = RetryingList<Ptr<QueuedFrames>>;

    std::string_view name;     // empty for a queue of large replies, which need no credit
    ChannelId id = noChannel;  // until it is opened
    std::uint8_t transfer = 0; // which of mostTransfers its large frame is, while that is in chunks
    bool isInLine = false;     // for its turn to write
    bool awaitsWindow = false; // of the connection
    OutChannel* nextInLine = nullptr;
    OutChannel* nextForWindow = nullptr;
    std::size_t refs = 0;

    Credit inFlight; // written, not yet confirmed
    Credit queued;
    Load debt; // confirmed, but the peer wants it counted a while longer
    std::uint64_t confirmed = 0;
    std::uint64_t notices = 0; // at most so many of its frames are
    Backlog backlog;
    WireIdTable<MessageType> sendTypes; // to name dead letters

    Load load() const noexcept { return inFlight.load + queued.load + debt; }
    bool isIdle() const noexcept {
        return refs == 0 && !isInLine && !awaitsWindow && load().messages == 0 && debt.bytes == 0;
    }

    bool isInChunks() const noexcept {
        return backlog.front()->isLarge() && backlog.front()->taken > 0;
    }

    Backlog::iterator enqueue(ByteBuffer& frame, std::uint64_t askId) {
        queued += Credit::of(kindOf(frame.bytes()), frame.size());
        QueuedFrames* const last = backlog.empty() ? nullptr : backlog.back().get();
        const bool mayJoin = askId == 0 && last != nullptr && last->askId == 0 &&
                             last->taken == 0 && last->bytes.size() + frame.size() <= largestFrame;
        if (!mayJoin || ranOutOfMemory([&] { last->bytes.append(frame.bytes()); })) {
            QueuedFrames& added = *backlog.emplace_back(make<QueuedFrames>());
            added.bytes = std::move(frame);
            added.askId = askId;
        }
        return std::prev(backlog.end());
    }

    void confirm(const Credit& credit) {
        if (credit.load.messages > inFlight.load.messages ||
            credit.load.bytes > inFlight.load.bytes || credit.sends > inFlight.sends) {
            violate("it confirmed more than was sent");
        }
        inFlight -= credit;
        confirmed += credit.load.messages;
    }

    // The amount is the peer's word, so it is capped where load() cannot overflow.
    void setDebt(const Load& amount) noexcept {
        constexpr std::uint64_t most = std::uint64_t{1} << 62U;
        debt = {std::min(amount.messages, most), std::min(amount.bytes, most)};
    }

    [[gnu::always_inline]] void noteSendType(const MessageType& type) {
        if (sendTypes.find(type.wireId) == nullptr) [[unlikely]] {
            sendTypes.add(type.wireId, type);
        }
    }
    std::string_view nameOfSend(std::uint64_t wireId) const noexcept {
        const MessageType* const type = sendTypes.find(wireId);
        return type != nullptr ? type->name : "";
    }
    std::string_view nameOfAllSends() const noexcept {
        return sendTypes.size() == 1 ? sendTypes.values().front()->name : "";
    }
};

} // namespace missive::detail
