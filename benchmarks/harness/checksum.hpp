// What every contender sends and computes, so that one sum checks them all.
//
// Message number i carries pairFor(i) and perhaps a payload. Its receiver computes answer(), and
// the answers of a batch must add up to expectedSum().
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "harness/options.hpp"

namespace bench {

struct Pair {
    Count a = 0;
    Count b = 0;
};

constexpr Pair pairFor(Count index) {
    return {.a = index, .b = (2 * index) + 1};
}

constexpr Count answer(Pair pair, Count payloadDigest = 0) {
    return pair.a + pair.b + payloadDigest;
}

constexpr Count expectedSum(Count count, Count payloadDigest) {
    return (3 * count * (count - 1) / 2) + (count * (1 + payloadDigest));
}

// Letters only, so that text formats need no escapes. The pattern shifts at a prime distance, so
// that a misplaced chunk shows.
inline std::string makePayload(Count bytes) {
    std::string payload(static_cast<std::size_t>(bytes), 'a');
    for (std::size_t i = 0; i < payload.size(); ++i) {
        payload[i] = static_cast<char>('a' + ((i + (i / 4093)) % 26));
    }
    return payload;
}

// Samples a byte per page: reading them all would time the checksum instead of the contender.
constexpr Count digest(std::string_view payload) {
    auto sum = static_cast<Count>(payload.size());
    for (std::size_t i = 0; i < payload.size(); i += 4096) {
        sum += payload[i];
    }
    return payload.empty() ? 0 : sum + payload.back();
}

} // namespace bench
