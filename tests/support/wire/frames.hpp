// Builds frames as docs/wire-format.md describes them, without any of the library's code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>

namespace wire_test {

enum Kind : std::uint8_t {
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

inline const std::string magic = "missive\n";
inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

inline std::string littleEndian(std::uint64_t value, std::size_t width) {
    std::string bytes;
    for (; bytes.size() < width; value >>= 8U) {
        bytes += static_cast<char>(value);
    }
    return bytes;
}
inline std::string u8(std::uint64_t value) {
    return littleEndian(value, 1);
}
inline std::string u16(std::uint64_t value) {
    return littleEndian(value, 2);
}
inline std::string u32(std::uint64_t value) {
    return littleEndian(value, 4);
}
inline std::string u64(std::uint64_t value) {
    return littleEndian(value, 8);
}

inline std::uint64_t numberIn(std::string_view bytes) {
    std::uint64_t value = 0;
    for (; !bytes.empty(); bytes.remove_suffix(1)) {
        value = (value << 8U) | static_cast<unsigned char>(bytes.back());
    }
    return value;
}

// Bytes in hexadecimal, separated by blanks.
inline std::string hex(const std::string& listing) {
    std::istringstream in(listing);
    std::string bytes;
    for (unsigned byte = 0; in >> std::hex >> byte;) {
        bytes += u8(byte);
    }
    return bytes;
}

inline std::string typeOf(std::string_view wireName) {
    std::uint64_t hash = 14'695'981'039'346'656'037U;
    for (const unsigned char byte : wireName) {
        hash ^= byte;
        hash *= 1'099'511'628'211U;
    }
    return u64(hash);
}

inline std::string frame(unsigned kind, const std::string& body = "") {
    return u32(5 + body.size()) + u8(kind) + body;
}

struct Greeting {
    std::uint64_t version = 1;
    std::uint64_t id = 0xa1;
    std::uint64_t windowMessages = 16 * kib;
    std::uint64_t windowBytes = 16 * mib;
    std::uint64_t limit = 128 * mib;
    std::string serializer = "cereal";
    std::string host{};
    std::uint16_t port = 0;
    std::string extensions{}; // the features and what follows them
};

inline std::string hello(const Greeting& says = {}) {
    return magic + frame(Hello, u16(says.version) + u64(says.id) + u64(says.windowMessages) +
                                    u64(says.windowBytes) + u64(says.limit) + u16(says.port) +
                                    u16(says.serializer.size()) + u16(says.host.size()) +
                                    says.serializer + says.host + says.extensions);
}

inline std::string openFrame(std::uint32_t channel, const std::string& name) {
    return frame(Open, u32(channel) + name);
}

inline std::string sendFrame(std::uint32_t channel, std::string_view wireName,
                             const std::string& payload) {
    return frame(Send, u32(channel) + typeOf(wireName) + payload);
}

inline std::string askFrame(std::uint32_t channel, std::string_view wireName, std::uint64_t id,
                            const std::string& payload) {
    return frame(Ask, u32(channel) + typeOf(wireName) + u64(id) + payload);
}

inline std::string watchFrame(std::uint32_t channel, std::uint64_t id, const std::string& watcher) {
    return frame(Watch, u32(channel) + u64(0) + u64(id) + watcher);
}

inline std::string chunk(std::uint32_t channel, std::size_t whole, const std::string& part) {
    return frame(Chunk, u32(channel) + u32(whole) + part);
}

inline std::string inChunks(std::uint32_t channel, const std::string& whole,
                            std::size_t partSize = 256 * kib) {
    std::string chunks;
    for (std::size_t at = 0; at < whole.size(); at += partSize) {
        chunks += chunk(channel, whole.size(), whole.substr(at, partSize));
    }
    return chunks;
}

// Values of docs/payload-format.md.

inline std::string structOf(const std::string& fields) {
    return u8(0x40) + u32(fields.size()) + fields;
}
inline std::string int64Of(std::uint64_t value) {
    return u8(0x13) + u64(value);
}
inline std::string stringOf(const std::string& text) {
    return u8(0x2b) + u32(text.size()) + text;
}

} // namespace wire_test
