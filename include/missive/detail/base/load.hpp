// Load: an amount of messages, by count and by size. A plain value.
#pragma once

#include <cstdint>

namespace missive::detail {

struct Load {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;

    bool reaches(const Load& limit) const noexcept {
        return messages >= limit.messages || bytes >= limit.bytes;
    }
    // The greater of the two ratios: 1 is full. Neither part of `capacity` may be zero.
    double fractionOf(const Load& capacity) const noexcept {
        const double byCount =
            static_cast<double>(messages) / static_cast<double>(capacity.messages);
        const double bySize = static_cast<double>(bytes) / static_cast<double>(capacity.bytes);
        return byCount > bySize ? byCount : bySize;
    }
    Load operator+(const Load& other) const noexcept {
        return {messages + other.messages, bytes + other.bytes};
    }
    Load operator-(const Load& other) const noexcept {
        return {messages - other.messages, bytes - other.bytes};
    }
    void operator+=(const Load& other) noexcept { *this = *this + other; }
    void operator-=(const Load& other) noexcept { *this = *this - other; }
};

} // namespace missive::detail
