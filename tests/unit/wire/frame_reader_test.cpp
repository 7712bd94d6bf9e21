// FrameReader finds the same frames however the stream is cut up.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include <missive/detail/wire/frame_reader.hpp>

#include "support/wire/frames.hpp"

namespace wire_test::frame_reader {

using Frames = std::vector<std::string>;

struct Reading {
    explicit Reading(std::size_t maxMessageBytes = mib) : reader(maxMessageBytes) {
        reader.trustPeer();
    }

    // As few reads as the reader allows.
    void feed(std::string_view bytes) {
        while (!bytes.empty()) {
            const auto space = reader.space();
            const std::size_t count = std::min(space.size(), bytes.size());
            std::memcpy(space.data(), bytes.data(), count);
            bytes.remove_prefix(count);
            reader.consume(count, [this](const missive::detail::Fields& found) {
                frames.push_back(u32(found.frameSize()) + u8(static_cast<unsigned>(found.kind())) +
                                 std::string(missive::asText(found.tail())));
                return true;
            });
        }
    }

    missive::detail::FrameReader reader;
    Frames frames;
};

// A byte that is out of place shows.
std::string patterned(std::size_t size) {
    std::string bytes(size, '\0');
    for (std::size_t at = 0; at < size; ++at) {
        bytes[at] = static_cast<char>(at % 251);
    }
    return bytes;
}

// Two large frames in chunks that alternate, with small ones between. The last chunk is tiny.
struct Interleaved {
    std::string first = frame(Send, patterned(64 * kib));
    std::string second = frame(Reply, patterned(70 * kib));
    std::vector<std::string> parts{
        magic,
        chunk(1, first.size(), first.substr(0, 3)),
        chunk(0, second.size(), second.substr(0, 20 * kib)),
        frame(Ping),
        chunk(1, first.size(), first.substr(3, first.size() - 4)),
        chunk(0, second.size(), second.substr(20 * kib)),
        chunk(1, first.size(), first.substr(first.size() - 1)),
        frame(Pong),
    };
    Frames expected{frame(Ping), second, first, frame(Pong)};

    std::string stream() const {
        std::string all;
        for (const std::string& part : parts) {
            all += part;
        }
        return all;
    }
};

Frames readInTwo(std::string_view stream, std::size_t cut) {
    Reading reading;
    reading.feed(stream.substr(0, cut));
    reading.reader.relax();
    reading.feed(stream.substr(cut));
    return reading.frames;
}

Frames readInPieces(std::string_view stream, std::size_t size, std::size_t maxMessageBytes) {
    Reading reading(maxMessageBytes);
    for (std::size_t at = 0; at < stream.size(); at += size) {
        reading.feed(stream.substr(at, size));
    }
    return reading.frames;
}

TEST_CASE("small frames survive a cut at every byte") {
    const Frames frames{frame(Ping), openFrame(1, "calc"), frame(Send, patterned(1500)),
                        frame(Goodbye)};
    const std::string stream = magic + frames[0] + frames[1] + frames[2] + frames[3];
    for (std::size_t cut = 0; cut <= stream.size(); ++cut) {
        REQUIRE_MESSAGE((readInTwo(stream, cut) == frames), "cut at ", cut);
    }
}

TEST_CASE_FIXTURE(Interleaved, "chunks survive a cut at every byte in and around a header") {
    const std::string whole = stream();
    std::size_t start = 0;
    for (const std::string& part : parts) {
        const std::size_t last = std::min(start + 16, whole.size());
        for (std::size_t cut = start - std::min<std::size_t>(start, 2); cut <= last; ++cut) {
            REQUIRE_MESSAGE((readInTwo(whole, cut) == expected), "cut at ", cut);
        }
        start += part.size();
    }
}

TEST_CASE_FIXTURE(Interleaved, "chunks survive reads of any size, down to one byte") {
    for (const std::size_t size : {1, 7, 511, 512, 8191, 8192, 50'000, 1'000'000}) {
        CHECK_MESSAGE((readInPieces(stream(), size, mib) == expected), "reads of ", size);
    }
}

TEST_CASE_FIXTURE(Interleaved, "of a frame over the limit, the reader keeps the header alone") {
    const Frames headers{frame(Ping), second.substr(0, 25), first.substr(0, 25), frame(Pong)};
    for (const std::size_t size : {7, 8192, 1'000'000}) {
        CHECK_MESSAGE((readInPieces(stream(), size, kib) == headers), "reads of ", size);
    }
}

TEST_CASE("the largest frame and the largest chunk are taken") {
    const Frames frames{frame(Send, patterned(64 * kib - 5)), frame(Send, patterned(mib))};
    const std::string inLongestChunks = inChunks(1, frames[1], 260 * kib);
    CHECK((readInPieces(magic + frames[0] + inLongestChunks, mib, mib) == frames));
}

} // namespace wire_test::frame_reader
