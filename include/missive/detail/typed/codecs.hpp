// The tables that join a protocol to a serializer: encoders for a ref, decoders for an endpoint.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include <missive/api/self_encoding.hpp>
#include <missive/api/serializer.hpp>
#include <missive/detail/typed/checks.hpp>
#include <missive/detail/typed/message_envelope.hpp>

namespace missive::detail {

using ReplyDecoder = void (*)(Bytes payload, const DecodeLimits& limits, Promise& promise);

struct EncoderRow {
    const MessageType* type;
    Encoder encode;
    ReplyDecoder decodeReply;
};

struct DecoderRow {
    const MessageType* type;
    bool isRequest;
    // Null for a message that stays in the process.
    Envelope* (*decode)(Bytes payload, const DecodeLimits& limits, Caller& caller,
                        std::uint64_t askId);
};

struct DecoderTable {
    std::span<const DecoderRow> rows;
};

// The serializer of SelfEncoding types, and of nothing else.
struct OwnBytes {
    static constexpr std::string_view name = "own-bytes";

    template <SelfEncoding T>
    static void encode(const T& value, ByteBuffer& out) {
        value.writeBytes(out);
    }
    template <SelfEncoding T>
    static void decode(Bytes in, T& value, const DecodeLimits& /*limits*/) {
        value.readBytes(in);
    }
};

// What encodes a T in an env whose serializer is S.
template <class S, class T>
using CodecOf = std::conditional_t<SelfEncoding<T>, OwnBytes, S>;

template <class S, class T>
void encodeAs([[maybe_unused]] const void* value, [[maybe_unused]] ByteBuffer& out) {
    if constexpr (!std::is_void_v<T>) {
        CodecOf<S, T>::encode(*static_cast<const T*>(value), out);
    }
}

template <class S, class R>
void decodeReplyAs([[maybe_unused]] Bytes payload, [[maybe_unused]] const DecodeLimits& limits,
                   Promise& promise) {
    if constexpr (std::is_void_v<R>) {
        promise.succeed();
    } else {
        R reply{};
        CodecOf<S, R>::decode(payload, reply, limits);
        static_cast<PromiseOf<R>&>(promise).fulfil(std::move(reply));
    }
}

template <class S, class M, std::uint16_t Place>
Envelope* decodeMessage(Bytes payload, const DecodeLimits& limits, [[maybe_unused]] Caller& caller,
                        [[maybe_unused]] std::uint64_t askId) {
    auto* const envelope = new MessageEnvelope<M>(Place);
    std::unique_ptr<Envelope> owner(envelope);
    CodecOf<S, M>::decode(payload, envelope->message, limits);
    if constexpr (Request<M>) {
        envelope->replyTo = ReplyTo(caller, askId, &encodeAs<S, ReplyOf<M>>);
    }
    return owner.release();
}

template <class T, class S>
concept Travels =
    std::is_void_v<T> || (SerializerFor<CodecOf<S, T>, T> && std::is_default_constructible_v<T>);

template <class M, class S>
constexpr bool checkTravels() {
    static_assert(WireMessage<M>,
                  "missive: this message has no wireName, so its protocol cannot be used remotely; "
                  "give it one, or use a protocol without it.");
    static_assert(!WireMessage<M> || Travels<M, S>,
                  "missive: this message has a wireName but cannot be serialized; give it a "
                  "`void serialize(auto& ar)` of its own and a default constructor.");
    static_assert(!WireMessage<M> || Travels<ReplyFor<M>, S>,
                  "missive: this message's Reply cannot be serialized; give that type a "
                  "`void serialize(auto& ar)` of its own and a default constructor.");
    return WireMessage<M> && Travels<M, S> && Travels<ReplyFor<M>, S>;
}

template <class S, class M>
constexpr EncoderRow encoderRow() {
    if constexpr (checkTravels<M, S>()) {
        return {&messageType<M>, &encodeAs<S, M>, &decodeReplyAs<S, ReplyFor<M>>};
    }
    return {};
}

template <class S, class M, std::uint16_t Place>
constexpr DecoderRow decoderRow() {
    if constexpr (WireMessage<M>) {
        if constexpr (checkTravels<M, S>()) {
            return {&messageType<M>, Request<M>, &decodeMessage<S, M, Place>};
        }
    }
    return {&messageType<M>, false, nullptr};
}

// These are functions, so that protocols which refer to each other are looked at only when whole.

template <class S, class... Ms>
std::span<const EncoderRow> encodersFor(Protocol<Ms...> protocol) {
    checkWireNames(protocol);
    static constexpr std::array<EncoderRow, sizeof...(Ms)> rows{encoderRow<S, Ms>()...};
    return rows;
}

template <class S, class... Ms>
const DecoderTable& decodersFor(Protocol<Ms...> /*protocol*/) {
    static constexpr std::array<DecoderRow, sizeof...(Ms)> rows{
        decoderRow<S, Ms, Protocol<Ms...>::template indexOf<Ms>>()...};
    static constexpr DecoderTable table{rows};
    return table;
}

} // namespace missive::detail
