// SipHash-2-4 with 128 bits of output: a keyed hash that nobody can compute without the key,
// however many of its other results they have seen.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace missive::detail {

using SipKey = std::array<std::uint64_t, 2>;

// The hash of one number. Key, number and result stand for their bytes in little-endian order.
[[gnu::noinline]] constexpr std::array<std::uint64_t, 2> sipHash(const SipKey& key,
                                                                 std::uint64_t number) noexcept {
    std::uint64_t v0 = key[0] ^ 0x736f6d6570736575U;
    std::uint64_t v1 = key[1] ^ 0x646f72616e646f6dU ^ 0xeeU;
    std::uint64_t v2 = key[0] ^ 0x6c7967656e657261U;
    std::uint64_t v3 = key[1] ^ 0x7465646279746573U;
    const auto mix = [&](int rounds) {
        for (; rounds > 0; --rounds) {
            v0 += v1;
            v2 += v3;
            v1 = std::rotl(v1, 13) ^ v0;
            v3 = std::rotl(v3, 16) ^ v2;
            v0 = std::rotl(v0, 32) + v3;
            v2 += v1;
            v1 = std::rotl(v1, 17) ^ v2;
            v3 = std::rotl(v3, 21) ^ v0;
            v2 = std::rotl(v2, 32);
        }
    };
    constexpr std::uint64_t lengthBlock = std::uint64_t{sizeof number} << 56U;
    for (const std::uint64_t block : {number, lengthBlock}) {
        v3 ^= block;
        mix(2);
        v0 ^= block;
    }
    v2 ^= 0xeeU;
    mix(4);
    const std::uint64_t first = v0 ^ v1 ^ v2 ^ v3;
    v1 ^= 0xddU;
    mix(4);
    return {first, v0 ^ v1 ^ v2 ^ v3};
}

} // namespace missive::detail
