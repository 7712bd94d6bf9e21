// What a file server and its readers share: the asks for ranges of a file.
//
// The server keeps nothing between asks, so a reader that vanishes costs it nothing. Each range
// says which version of the file it is from, and the reader checks that they all agree. Where
// the file's times may miss a change, the reader also has the server read it all again.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <missive/addons/files/file_status.hpp>
#include <missive/addons/files/xx_hash.hpp>
#include <missive/api/config.hpp>
#include <missive/api/protocol.hpp>

namespace missive::detail {

inline constexpr std::string_view fileEndpointName = "missive.files";
inline constexpr const char* fileHasChanged = "the file changed while it was being read";

inline constexpr std::size_t rangesInFlight = 4;

// On the wire: a Kind, a Version and the bytes; or Refusal and the reason why.
struct FileRange {
    // A first range that says MayChange calls for a second reading. Release 0.1.0 takes it as
    // Stable.
    enum class Kind : std::uint8_t { Refusal, Stable, MayChange };

    struct Version {
        std::uint64_t size = 0;
        std::uint64_t stamp = 0;

        bool operator==(const Version&) const = default;
    };
    static constexpr std::size_t headerSize = 1 + sizeof(Version);

    // The server's side is a function that appends them, so that the disk is read straight into the
    // frame.
    std::function<void(ByteBuffer&)> produce{};
    ByteBuffer encoded{};

    void writeBytes(ByteBuffer& out) const { produce(out); }
    void readBytes(Bytes in) { encoded.append(in); }
};

struct ReadRange {
    static constexpr auto wireName = "missive.ReadRange";
    using Reply = FileRange;

    struct Span {
        std::uint64_t offset = 0;
        std::uint64_t length = 0;
    } span;
    std::string path;

    void writeBytes(ByteBuffer& out) const {
        store(out.extend(sizeof span), span);
        out.append(path);
    }
    void readBytes(Bytes in) {
        demand(in.size() >= sizeof span, "it is too short");
        span = load<Span>(in.data());
        path = asText(in.subspan(sizeof span));
    }
};

// Asks for the sum of the hashes of several ranges: that of `span`, and those of the same length
// that follow it. The sum stands in the reply in place of the bytes.
struct HashRanges : ReadRange {
    static constexpr auto wireName = "missive.HashRanges";
    static constexpr std::uint64_t count = 16; // about a millisecond of the server's time

    static std::uint64_t hashOf(Bytes range, std::uint64_t offset) noexcept {
        return xxHash(range, offset);
    }
};

using FileApi = Protocol<ReadRange, HashRanges>;

// Large enough to spread the cost of an ask; small enough to stay in the cache, and for other
// replies not to wait behind it.
inline std::uint64_t longestRange(const RpcEnvConfig& config) noexcept {
    constexpr std::size_t preferred = std::size_t{256} << 10U;
    return std::clamp(config.maxMessageBytes, FileRange::headerSize + 1,
                      FileRange::headerSize + preferred) -
           FileRange::headerSize;
}

} // namespace missive::detail
