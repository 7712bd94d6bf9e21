// EncodedReply: a large reply, as it waits in its promise. Whoever takes the outcome decodes it.
//
// The promise is settled as soon as the bytes are there. So the reply keeps its place among the
// messages, notices and disconnects that the reader finds around it.
//
// Threads: whoever takes the outcome. Ownership: the promise, whose target keeps the router.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include <missive/detail/net/arrival.hpp>
#include <missive/detail/wire/frame_reader.hpp>

namespace missive::detail {

class EncodedReply final : public LateValue, public Pooled {
public:
    // Settles the ask with a Reply, read up to its payload. A small one is decoded here, since
    // keeping it would take a copy.
    static void deliver(Frame& frame, const PendingAsk& ask, const Arrival& arrival) noexcept {
        Promise& promise = *ask.promise;
        if (frame.hasOwnBuffer()) [[unlikely]] {
            if (auto* const valued = dynamic_cast<PromiseWithValue*>(&promise)) {
                valued->lateValue = std::make_unique<EncodedReply>(frame, ask.decodeReply, arrival);
                promise.succeed();
                return;
            }
        }
        try {
            arrival.decode(ask.decodeReply, frame.tail(), promise);
        } catch (...) {
            promise.fail(causeOfFailure());
        }
    }

    EncodedReply(Frame& frame, ReplyDecoder decoder, const Arrival& arrival)
        : payload_(frame.tail()), frame_(frame.keep()), decoder_(decoder), arrival_(arrival) {}

    std::optional<RpcError> storeIn(Promise& promise) noexcept override {
        try {
            arrival_.decode(decoder_, payload_, promise);
            return std::nullopt;
        } catch (...) {
            // A promise is settled only once, so another gets this worded and counted.
            Promise failed(promise.target(), Purpose::Reply);
            failed.message = promise.message;
            failed.fail(causeOfFailure());
            return failed.error();
        }
    }

private:
    // Call this in a catch block.
    [[gnu::cold]] static Cause causeOfFailure() {
        return {Errc::BadMessage,
                join({"the reply cannot be decoded: ", textOf(std::current_exception())}), true};
    }

    const Bytes payload_; // in frame_
    const ByteBuffer frame_;
    const ReplyDecoder decoder_;
    const Arrival arrival_;
};

} // namespace missive::detail
