// Outgoing: a frame on its way to an outbox, how a payload is encoded into it, and how its loss is
// reported.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <missive/detail/net/ask_table.hpp>
#include <missive/detail/runtime/runtime.hpp>

namespace missive::detail {

struct Outgoing {
    // Not an aggregate: g++ would clear all of it with `rep stos`, which costs a send 5%.
    Outgoing() noexcept {} // NOLINT(modernize-use-equals-default)
    explicit Outgoing(ByteBuffer whole) noexcept : frame(std::move(whole)) {}

    ByteBuffer frame;
    std::size_t payloadSize = 0;
    const MessageType* type = nullptr; // null for a watch or a notice
    PendingAsk ask{};
    bool mayLinger = false; // a send from a plain thread
};

[[gnu::cold]] inline Cause tooLarge(std::string_view what, std::size_t size, std::string_view whose,
                                    std::size_t limit, bool isWholeSize = true) {
    return {Errc::TooLarge, join({what, isWholeSize ? " is " : " is at least ", size,
                                  " bytes, over the ", whose, " maxMessageBytes (", limit, ")"})};
}

// The maxMessageBytes that counts, and which side has set it.
struct PayloadLimit {
    std::size_t bytes;
    const char* whose;
};

// Encodes a message or a reply into a frame that has been begun. Returns why not, if it cannot.
[[gnu::always_inline]] inline std::optional<Cause> encodePayload(Outgoing& mail, Encoder encode,
                                                                 const void* value,
                                                                 const char* what,
                                                                 PayloadLimit limit) noexcept {
    const std::size_t headerSize = mail.frame.size();
    const LimitedGrowth growth(mail.frame, limit.bytes);
    try {
        encode(value, mail.frame);
    } catch (...) {
        if (growth.refusedSize() == 0) {
            return Cause{Errc::BadMessage,
                         join({what, " cannot be encoded: ", textOf(std::current_exception())})};
        }
    }
    mail.payloadSize = std::max(mail.frame.size(), growth.refusedSize()) - headerSize;
    if (mail.payloadSize > limit.bytes) [[unlikely]] {
        return tooLarge(what, mail.payloadSize, limit.whose, limit.bytes,
                        growth.refusedSize() == 0);
    }
    sealFrame(mail.frame);
    return std::nullopt;
}

// The channel's connection has ended.
[[gnu::cold]] inline void reportLostSends(Runtime& runtime,
                                          const std::optional<RpcAddress>& address,
                                          const OutChannel& channel, const Cause& cause) {
    if (channel.inFlight.sends > 0) {
        reportDeadLetters(
            runtime, urlOf(address, channel.name), channel.nameOfAllSends(),
            {cause.code, join({cause.text, ", and delivery was not confirmed"}), true},
            channel.inFlight.sends);
    }
    if (channel.queued.sends > 0) {
        reportDeadLetters(runtime, urlOf(address, channel.name), channel.nameOfAllSends(), cause,
                          channel.queued.sends);
    }
}

} // namespace missive::detail
