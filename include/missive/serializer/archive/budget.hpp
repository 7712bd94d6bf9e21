// Budget: the memory and the work that decoding one message may still use.
#pragma once

#include <cstddef>

#include <missive/api/serializer.hpp>
#include <missive/serializer/archive/format.hpp>

namespace missive::detail::archive {

class Budget {
public:
    Budget(const DecodeLimits& limits, std::size_t receivedBytes) noexcept
        : limits_(limits), receivedBytes_(receivedBytes), left_(limits.memoryFor(receivedBytes)) {}

    // Call before allocating.
    void chargeMemory(std::size_t count, std::size_t bytesEach) {
        charge(count, bytesEach, "bytes of memory");
    }

    // Keys chosen to collide would make filling a hash table take quadratic time.
    void chargeCollisions(std::size_t keysInBucket) {
        constexpr std::size_t bytesPerStep = 8;
        charge(keysInBucket, bytesPerStep, "bytes' worth of work on colliding hash keys");
    }

    // Back-references could have the same bytes read again and again.
    void chargeReading(std::size_t bytes) {
        charge(bytes, 1, "bytes' worth of work on back-references");
    }

private:
    void charge(std::size_t count, std::size_t bytesEach, const char* unit) {
        std::size_t bytes = 0;
        if (__builtin_mul_overflow(count, bytesEach, &bytes) || bytes > left_) [[unlikely]] {
            failOnExpansion(unit);
        }
        left_ -= bytes;
    }

    [[noreturn, gnu::noinline, gnu::cold]] void failOnExpansion(const char* unit) const {
        fail({"decoding ", receivedBytes_, " bytes takes more than the ",
              limits_.memoryFor(receivedBytes_), " ", unit, " that maxDecodeExpansion (",
              limits_.maxDecodeExpansion, ") allows"});
    }

    const DecodeLimits& limits_;
    std::size_t receivedBytes_;
    std::size_t left_;
};

} // namespace missive::detail::archive
