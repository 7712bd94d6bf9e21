// The frames of the wire format, which docs/wire-format.md describes.
//
// A frame is its whole size (u32), its kind (u8), fixed fields, and a tail that runs to its end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/bytes.hpp>
#include <missive/api/error.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/load.hpp>
#include <missive/detail/base/text.hpp>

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
    Debt,
    Window,
};

inline bool needsCredit(FrameKind kind) noexcept {
    return kind >= FrameKind::Send && kind <= FrameKind::Notice;
}

// The memory that such frames take in their receiver, which keeps a record of each.
inline std::uint64_t costOf(const Load& frames) noexcept {
    constexpr std::uint64_t record = 128;
    return frames.bytes + record * frames.messages;
}

// The same for a channel, a watch or an unconfirmed notice, each of which keeps an endpoint's name.
inline std::uint64_t costOfNamed(std::string_view name) noexcept {
    constexpr std::uint64_t record = 512;
    return record + name.size();
}

using ChannelId = std::uint32_t;
inline constexpr ChannelId noChannel = 0;

inline constexpr std::size_t frameHeaderSize = sizeof(std::uint32_t) + sizeof(FrameKind);
// Send, Ask, Watch and Notice begin with a channel and a type; all but Send go on with an ask's id.
inline constexpr std::size_t channelOffset = frameHeaderSize;
inline constexpr std::size_t askIdOffset =
    channelOffset + sizeof(ChannelId) + sizeof(std::uint64_t);
inline constexpr std::size_t longestHeader = askIdOffset + sizeof(std::uint64_t);
inline constexpr std::size_t chunkHeaderSize = frameHeaderSize + 2 * sizeof(std::uint32_t);

inline constexpr std::size_t largestFrame = std::size_t{64} << 10U; // a longer one goes in chunks
inline constexpr std::size_t largestChunk = std::size_t{260} << 10U;
inline constexpr std::size_t mostTransfers = 8; // frames in chunks at a time
inline constexpr std::size_t longestName = 1024;
inline constexpr std::size_t longestCause = std::size_t{16} << 10U;

template <class... Values>
void storeAll(std::byte* at, Values... values) noexcept {
    ((store(at, values), at += sizeof values), ...);
}

// Starts a frame; sealFrame() gives it its size once the tail has been appended.
template <class... Values>
void beginFrame(ByteBuffer& out, FrameKind kind, Values... fields) {
    storeAll(out.extend(frameHeaderSize + (sizeof fields + ... + 0)) + sizeof(std::uint32_t), kind,
             fields...);
}

inline void sealFrame(ByteBuffer& out, std::size_t start = 0) noexcept {
    store(out.data() + start, static_cast<std::uint32_t>(out.size() - start));
}

template <class... Values>
void putFrame(ByteBuffer& out, FrameKind kind, std::string_view tail, Values... fields) {
    const std::size_t start = out.size();
    beginFrame(out, kind, fields...);
    out.append(tail.substr(0, longestCause));
    sealFrame(out, start);
}

template <class... Values>
[[gnu::noinline]] ByteBuffer makeFrame(FrameKind kind, std::string_view tail, Values... fields) {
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

    [[gnu::always_inline]] Bytes take(std::size_t count) {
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
    [[gnu::noinline]] Text text() const { return join({asText(rest_).substr(0, longestCause)}); }
    Text name() const {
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

// An amount of frames on a channel, as a Credit frame counts them.
struct Credit {
    Load load;
    std::uint64_t sends = 0;

    static Credit of(FrameKind kind, std::size_t size) noexcept {
        return {{1, size}, kind == FrameKind::Send ? 1U : 0U};
    }
    void operator+=(const Credit& other) noexcept {
        load += other.load;
        sends += other.sends;
    }
    void operator-=(const Credit& other) noexcept {
        load -= other.load;
        sends -= other.sends;
    }
};

// Frames in the order of the wire. If it cannot grow, the bytes are lost as they would be on a
// broken link: the counts stay right, and the connection must end instead of writing any more.
class FrameBuffer {
public:
    Bytes bytes() const noexcept { return bytes_.bytes(); }
    std::size_t size() const noexcept { return bytes_.size(); }
    std::size_t spareCapacity() const noexcept { return bytes_.capacity() - bytes_.size(); }
    bool hasLostBytes() const noexcept { return hasLostBytes_; }
    bool needsWriting() const noexcept { return !bytes_.empty() || hasLostBytes_; }

    [[gnu::always_inline]] void append(Bytes more) noexcept {
        if (ranOutOfMemory([&] { bytes_.append(more); })) [[unlikely]] {
            hasLostBytes_ = true;
        }
    }
    template <class... Values>
    [[gnu::noinline]] void put(FrameKind kind, std::string_view tail, Values... fields) noexcept {
        hasLostBytes_ |= ranOutOfMemory([&] { putFrame(bytes_, kind, tail, fields...); });
    }

    // A small block is quick to get again. Keeping it would add 11% to a quiet connection's memory.
    void clear() noexcept {
        constexpr std::size_t smallestKept = 512;
        bytes_.clear();
        if (bytes_.capacity() < smallestKept) {
            bytes_ = {};
        }
    }

    // This one must be empty. `other` gets its memory to fill next.
    void takeFrom(FrameBuffer& other) noexcept {
        bytes_.swap(other.bytes_);
        hasLostBytes_ = other.hasLostBytes_;
    }

private:
    ByteBuffer bytes_;
    bool hasLostBytes_ = false;
};

} // namespace missive::detail
