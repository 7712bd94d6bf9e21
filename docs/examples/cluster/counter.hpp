// The work itself: streams a file from the client, and counts its words.
#pragma once

#include <cctype>
#include <cstdint>
#include <string>
#include <string_view>

#include "env.hpp"
#include "protocol.hpp"

namespace cluster {

// A word is a run of bytes between white space.
inline std::uint64_t countWords(missive::FileChannel& file) {
    constexpr std::string_view byteOrderMark = "\xef\xbb\xbf";
    std::string buffer(std::size_t{64} << 10U, '\0');
    std::uint64_t words = 0;
    bool isInWord = false;
    for (bool isFirst = true;; isFirst = false) {
        std::string_view text(buffer.data(), file.read(buffer));
        if (text.empty()) {
            return words;
        }
        if (isFirst && text.starts_with(byteOrderMark)) {
            text.remove_prefix(byteOrderMark.size());
        }
        for (const unsigned char byte : text) {
            const bool isSpace = std::isspace(byte) != 0;
            words += !isSpace && !isInWord ? 1 : 0;
            isInWord = !isSpace;
        }
    }
}

struct Counter : missive::RpcEndpoint<missive::Protocol<CountWords>> {
    const Env& files;
    missive::Duration pause;

    missive::Task<std::uint64_t> receive(CountWords work) const {
        missive::FileChannel file = files.openChannel(work.uri);
        log("counting ", work.uri, " (", file.size(), " bytes)");
        co_await delay(pause);
        co_return countWords(file);
    }
};

} // namespace cluster
