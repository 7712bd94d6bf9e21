// XXH64: a fast checksum of bytes. It detects accidents, and is no defence against forgery.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include <missive/api/bytes.hpp>

namespace missive::detail {

inline std::uint64_t xxHash(Bytes bytes, std::uint64_t seed) noexcept {
    constexpr std::uint64_t prime1 = 0x9e3779b185ebca87U;
    constexpr std::uint64_t prime2 = 0xc2b2ae3d27d4eb4fU;
    constexpr std::uint64_t prime3 = 0x165667b19e3779f9U;
    constexpr std::uint64_t prime4 = 0x85ebca77c2b2ae63U;
    constexpr std::uint64_t prime5 = 0x27d4eb2f165667c5U;
    const auto mix = [](std::uint64_t lane, std::uint64_t word) {
        return std::rotl(lane + word * prime2, 31) * prime1;
    };
    const std::byte* at = bytes.data();
    const std::byte* const end = at + bytes.size();

    std::uint64_t hash = seed + prime5;
    if (end - at >= 32) {
        std::array lanes{seed + prime1 + prime2, seed + prime2, seed, seed - prime1};
        for (; end - at >= 32; at += 32) {
            lanes[0] = mix(lanes[0], load<std::uint64_t>(at));
            lanes[1] = mix(lanes[1], load<std::uint64_t>(at + 8));
            lanes[2] = mix(lanes[2], load<std::uint64_t>(at + 16));
            lanes[3] = mix(lanes[3], load<std::uint64_t>(at + 24));
        }
        hash = std::rotl(lanes[0], 1) + std::rotl(lanes[1], 7) + std::rotl(lanes[2], 12) +
               std::rotl(lanes[3], 18);
        for (const std::uint64_t lane : lanes) {
            hash = (hash ^ mix(0, lane)) * prime1 + prime4;
        }
    }
    hash += bytes.size();
    for (; end - at >= 8; at += 8) {
        hash = std::rotl(hash ^ mix(0, load<std::uint64_t>(at)), 27) * prime1 + prime4;
    }
    for (; end - at >= 4; at += 4) {
        hash = std::rotl(hash ^ (load<std::uint32_t>(at) * prime1), 23) * prime2 + prime3;
    }
    for (; at < end; ++at) {
        hash = std::rotl(hash ^ (load<std::uint8_t>(at) * prime5), 11) * prime1;
    }
    hash = (hash ^ (hash >> 33U)) * prime2;
    hash = (hash ^ (hash >> 29U)) * prime3;
    return hash ^ (hash >> 32U);
}

} // namespace missive::detail
