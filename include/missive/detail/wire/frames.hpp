// The frames of the wire format, which docs/wire-format.md describes.
//
// A frame is its whole size (u32), its kind (u8), fixed fields, and a tail that runs to its end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <missive/api/bytes.hpp>
#include <missive/detail/env/env_dispatcher.hpp>

namespace missive::detail {

inline constexpr std::string_view wireMagic = "missive\n";
inline constexpr std::uint16_t wireVersion = 1;

enum class FrameKind : std::uint8_t {
    Hello = 1,
    Claim,
    Welcome,
    Goodbye,
    Ping,
    Pong,
    Open,
    Close,
    Send,
    Ask,
    Watch,
    Notice,
    Credit,
    Reject,
    Reply,
    Failure,
    Unwatch,
    Probe,
    Chunk,
};

using ChannelId = std::uint32_t;
inline constexpr ChannelId replyChannel = 0;

inline constexpr std::size_t frameHeaderSize = sizeof(std::uint32_t) + sizeof(FrameKind);
// Send, Ask, Watch and Notice begin with a channel and a type; all but Send go on with an ask's id.
inline constexpr std::size_t channelOffset = frameHeaderSize;
inline constexpr std::size_t askIdOffset =
    channelOffset + sizeof(ChannelId) + sizeof(std::uint64_t);
inline constexpr std::size_t longestHeader = askIdOffset + sizeof(std::uint64_t);

inline constexpr std::size_t largestFrame = std::size_t{64} << 10U; // a longer one goes in chunks
// A little over a round size, so that headers do not push a file's range into a second write.
inline constexpr std::size_t largestChunk = std::size_t{260} << 10U;
inline constexpr std::size_t mostTransfers = 8; // frames in chunks at a time
inline constexpr std::size_t longestName = 1024;
inline constexpr std::size_t longestCause = std::size_t{16} << 10U;

// Starts a frame in an empty buffer; sealFrame() ends it once the tail has been appended.
template <class... Fields>
void beginFrame(ByteBuffer& out, FrameKind kind, Fields... fields) {
    std::byte* at = out.extend(frameHeaderSize + (sizeof fields + ... + 0)) + sizeof(std::uint32_t);
    const auto put = [&at](const auto& field) {
        store(at, field);
        at += sizeof field;
    };
    put(kind);
    (put(fields), ...);
}

inline void sealFrame(ByteBuffer& out, std::size_t start = 0) noexcept {
    store(out.data() + start, static_cast<std::uint32_t>(out.size() - start));
}

template <class... Fields>
void putFrame(ByteBuffer& out, FrameKind kind, std::string_view tail, Fields... fields) {
    const std::size_t start = out.size();
    beginFrame(out, kind, fields...);
    out.append(tail.substr(0, longestCause));
    sealFrame(out, start);
}

template <class... Fields>
ByteBuffer makeFrame(FrameKind kind, std::string_view tail, Fields... fields) {
    ByteBuffer frame;
    putFrame(frame, kind, tail, fields...);
    return frame;
}

inline FrameKind kindOf(Bytes frame) noexcept {
    return load<FrameKind>(frame.data() + sizeof(std::uint32_t));
}

// The peer has broken the protocol, which ends the connection.
[[noreturn, gnu::cold]] inline void violate(const char* how) {
    throw RpcError(Errc::ConnectionLost, join({"the peer broke the protocol: ", how}));
}

// Reads the fields of a frame that has arrived.
class Fields {
public:
    // `size` is more than there are bytes if the frame was too large to keep.
    Fields(Bytes frame, std::size_t size) noexcept
        : kind_(kindOf(frame)), size_(size), missing_(size - frame.size()),
          rest_(frame.subspan(frameHeaderSize)) {}

    FrameKind kind() const noexcept { return kind_; }
    std::size_t frameSize() const noexcept { return size_; }

    Bytes take(std::size_t count) {
        if (count > rest_.size()) [[unlikely]] {
            violate("a frame is too short");
        }
        return std::exchange(rest_, rest_.subspan(count)).first(count);
    }
    template <class T>
    T get() {
        return load<T>(take(sizeof(T)).data());
    }

    // A code from a later version still fails the ask.
    static Errc toErrc(std::uint64_t code) noexcept {
        return code < errcNames.size() ? static_cast<Errc>(code) : Errc::HandlerFailed;
    }

    Bytes tail() const noexcept { return rest_; }
    std::size_t tailSize() const noexcept { return rest_.size() + missing_; }
    std::string text() const { return join({asText(rest_).substr(0, longestCause)}); }
    std::string name() const {
        if (rest_.empty() || rest_.size() > longestName) {
            violate("an endpoint's name is empty or too long");
        }
        return text();
    }

private:
    FrameKind kind_;
    std::size_t size_;
    std::size_t missing_;
    Bytes rest_;
};

// What has gone through a channel.
struct Tally {
    Load load;
    std::uint64_t sends = 0;

    static Tally of(FrameKind kind, std::size_t size) noexcept {
        return {{1, size}, kind == FrameKind::Send ? 1U : 0U};
    }
    void operator+=(const Tally& other) noexcept {
        load += other.load;
        sends += other.sends;
    }
    void operator-=(const Tally& other) noexcept {
        load -= other.load;
        sends -= other.sends;
    }
};

inline Cause tooLarge(std::string_view what, std::size_t size, std::string_view whose,
                      std::size_t limit, bool isWholeSize = true) {
    return {Errc::TooLarge, join({what, isWholeSize ? " is " : " is at least ", size,
                                  " bytes, over the ", whose, " maxMessageBytes (", limit, ")"})};
}

} // namespace missive::detail
