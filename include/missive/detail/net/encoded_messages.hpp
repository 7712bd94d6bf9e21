// EncodedMessages: Send and Ask frames of one channel, as they wait in a mailbox. Each is decoded
// in the receiver's turn, just before it is handled.
//
// Threads: whoever has the envelope.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <utility>

#include <missive/detail/net/remote_caller.hpp>

namespace missive::detail {

class EncodedMessages final : public Bundle {
public:
    // Replaces a frame's wire id by its decoder. The size is written too, since that of a frame
    // which came in chunks is only the peer's word.
    static void prepare(std::byte* frame, std::size_t size, const DecoderRow& row) noexcept {
        store(frame, static_cast<std::uint32_t>(size));
        store(frame + decoderOffset, reinterpret_cast<std::uintptr_t>(&row));
    }

    // Takes `count` frames that have been prepared.
    EncodedMessages(RemoteCaller& caller, ByteBuffer frames, std::uint16_t count) noexcept
        : frames_(std::move(frames)) {
        caller.retain(count);
        setCreditLine(caller);
        indexOrCount = count;
    }

    Envelope& unpack() noexcept override {
        const Bytes rest = frames_.bytes().subspan(taken_);
        const auto size = load<std::uint32_t>(rest.data());
        taken_ += size;
        Envelope& envelope = decode(rest.first(size));
        envelope.setCreditLine(*creditLine());
        envelope.bytes = size;
        envelope.next = --indexOrCount > 0 ? this : next;
        if (indexOrCount == 0) {
            delete this;
        }
        return envelope;
    }

private:
    static constexpr std::size_t decoderOffset = channelOffset + sizeof(ChannelId);

    // Has failed already, and keeps the message's place so that its credit is returned.
    struct Undecodable final : Envelope {
        using Envelope::Envelope;
        void open(Behaviour* /*object*/) override { delete this; }
    };

    void open(Behaviour* /*object*/) override { std::terminate(); } // it is only unpacked

    RemoteCaller& caller() const noexcept { return static_cast<RemoteCaller&>(*creditLine()); }

    Envelope& decode(Bytes frame) const noexcept {
        const DecoderRow& row = *load<const DecoderRow*>(frame.data() + decoderOffset);
        const auto askId = row.isRequest ? load<std::uint64_t>(frame.data() + askIdOffset) : 0;
        const Bytes payload = frame.subspan(row.isRequest ? longestHeader : askIdOffset);
        try {
            return *caller().arrival().decode(row.decode, payload, caller(), askId);
        } catch (...) {
            return refuseUndecodable(row, askId, textOf(std::current_exception()));
        }
    }

    [[gnu::cold]] Envelope& refuseUndecodable(const DecoderRow& row, std::uint64_t askId,
                                              const std::string& why) const {
        caller().runtime().reporter.warn(
            Topic::Peers, {"peer ", caller().peer().toString(), " sent \"", caller().name(),
                           "\" a ", row.type->name, " that cannot be decoded: ", why});
        const Cause cause{Errc::BadMessage, join({"the message cannot be decoded: ", why})};
        row.isRequest ? caller().fail(askId, cause) : caller().reject(*row.type, cause);
        return *new Undecodable(row.isRequest ? Kind::Ask : Kind::Send);
    }

    const ByteBuffer frames_;
    std::size_t taken_ = 0;
};

} // namespace missive::detail
