// Channel: the messages on their way to one endpoint of a peer, and the credit that they need.
//
// What cannot be written at once waits here, in order: before the handshake, without credit,
// behind a large message, or while the socket is behind. Its outbox guards it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/dispatch/promise_set.hpp>
#include <missive/detail/wire/frames.hpp>

namespace missive::detail {

// One ask, one large message, or a run of small sends.
struct Parcel {
    ByteBuffer frames;
    std::uint64_t askId = 0;
    std::size_t taken = 0;
    std::shared_ptr<const ByteBuffer> inChunks{}; // where `frames` goes once the socket reads it
};

struct Channel {
    Retrying<std::string> name;
    ChannelId id = replyChannel; // until it is opened
    std::size_t refs = 0;
    bool isInLine = false; // on the outbox's list of those with something to write

    Tally inFlight; // written, not yet confirmed
    Tally queued;
    std::uint64_t confirmed = 0;
    RetryingList<Parcel> backlog;
    PromiseSet waiters;
    RetryingVector<const MessageType*> sendTypes; // to name dead letters

    bool isFull(const Load& window) const noexcept {
        return (inFlight.load + queued.load).reaches(window);
    }
    bool isIdle() const noexcept {
        return refs == 0 && inFlight.load.messages == 0 && backlog.empty();
    }

    PromiseSet takeWaitersIfRoom(const Load& window) noexcept {
        return isFull(window) ? PromiseSet() : std::exchange(waiters, {});
    }

    // Any credit admits one whole message.
    bool mayWrite(const Load& window) const noexcept {
        return !backlog.empty() && (backlog.front().inChunks || !inFlight.load.reaches(window));
    }

    RetryingList<Parcel>::iterator enqueue(ByteBuffer& frame, std::uint64_t askId) {
        queued += Tally::of(kindOf(frame.bytes()), frame.size());
        Parcel* const last = backlog.empty() ? nullptr : &backlog.back();
        const bool mayJoin = askId == 0 && last != nullptr && last->askId == 0 && !last->inChunks &&
                             last->frames.size() + frame.size() <= largestFrame;
        if (!mayJoin || ranOutOfMemory([&] { last->frames.append(frame.bytes()); })) {
            backlog.push_back({std::move(frame), askId});
        }
        return std::prev(backlog.end());
    }

    void noteSendType(const MessageType& type) {
        if ((sendTypes.empty() || sendTypes.back() != &type) &&
            std::ranges::find(sendTypes, &type) == sendTypes.end()) {
            sendTypes.push_back(&type);
        }
    }
    std::string_view nameOfSend(std::uint64_t wireId) const noexcept {
        const auto found = std::ranges::find(sendTypes, wireId, &MessageType::wireId);
        return found != sendTypes.end() ? (*found)->name : "";
    }
    std::string_view nameOfAllSends() const noexcept {
        return sendTypes.size() == 1 ? sendTypes.front()->name : "";
    }
};

} // namespace missive::detail
