// The serializer policy: how a message becomes bytes, and bytes a message.
//
// A serializer is a type with static members; both functions may be called on many threads at once.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <missive/api/bytes.hpp>

namespace missive {

// What a decoder may spend on bytes that came from the network.
struct DecodeLimits {
    std::size_t maxNesting;
    std::size_t maxDecodeExpansion;

    // The floor lets small, sparse messages through.
    constexpr std::size_t memoryFor(std::size_t receivedBytes) const noexcept {
        constexpr std::size_t floor = std::size_t{16} << 10U;
        std::size_t bytes = 0;
        return __builtin_mul_overflow(receivedBytes + floor, maxDecodeExpansion, &bytes) ? SIZE_MAX
                                                                                         : bytes;
    }
};

// Peers compare `name` in the handshake.
template <class S>
concept Serializer = requires {
    { S::name } -> std::convertible_to<std::string_view>;
};

// `encode` appends to the buffer. `decode` fills a value-initialised T from exactly those bytes.
// Either reports failure by throwing, which fails that message alone.
template <class S, class T>
concept SerializerFor = Serializer<S> && requires(const T& value, T& target, ByteBuffer& out,
                                                  Bytes in, const DecodeLimits& limits) {
    S::encode(value, out);
    S::decode(in, target, limits);
};

} // namespace missive
