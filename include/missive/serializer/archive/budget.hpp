// Budget: the memory, nesting and stack that decoding one message may still use.
#pragma once

#include <cstddef>
#include <cstdint>

#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/serializer.hpp>

namespace missive::detail::archive {

class Budget {
public:
    Budget(const DecodeLimits& limits, std::size_t receivedBytes) noexcept
        : limits_(limits), receivedBytes_(receivedBytes), stackStart_(stackPosition()) {}

    // Call before allocating.
    void chargeMemory(std::size_t count, std::size_t bytesEach) {
        charge(count, bytesEach, "bytes of memory");
    }

    // Keys chosen to collide would make filling a hash table take quadratic time.
    void chargeCollisions(std::size_t keysInBucket) {
        constexpr std::size_t bytesPerStep = 8;
        charge(keysInBucket, bytesPerStep, "bytes' worth of work on colliding hash keys");
    }

    // Counting levels is not enough: one level may keep a large object on the stack.
    void enterStruct() {
        ++depth_;
        const auto stackUsed = static_cast<std::ptrdiff_t>(stackStart_ - stackPosition());
        if (depth_ > limits_.maxNesting || stackUsed > leastStack) [[unlikely]] {
            checkNesting(stackUsed);
        }
    }
    void leaveStruct() noexcept { --depth_; }

private:
    // Half of the smallest common thread stack, and more only for those who raise maxNesting.
    static constexpr std::ptrdiff_t leastStack = std::ptrdiff_t{512} << 10U;
    static constexpr std::ptrdiff_t stackPerLevel = 512;

    // Not the address of a local, which AddressSanitizer may move to the heap.
    [[gnu::always_inline]] static std::uintptr_t stackPosition() noexcept {
        return reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    }

    void charge(std::size_t count, std::size_t bytesEach, const char* unit) {
        if (count > (limits_.memoryFor(receivedBytes_) - spent_) / bytesEach) [[unlikely]] {
            failOnExpansion(unit);
        }
        spent_ += count * bytesEach;
    }

    [[gnu::noinline, gnu::cold]] void checkNesting(std::ptrdiff_t stackUsed) const {
        if (depth_ > limits_.maxNesting) {
            fail({"structs are nested deeper than maxNesting (", limits_.maxNesting, ") allows"});
        }
        if (static_cast<std::size_t>(stackUsed / stackPerLevel) > limits_.maxNesting) {
            fail({depth_, " nested structs take ", stackUsed,
                  " bytes of stack, more than maxNesting (", limits_.maxNesting, ") allows"});
        }
    }

    [[noreturn, gnu::noinline, gnu::cold]] void failOnExpansion(const char* unit) const {
        fail({"decoding ", receivedBytes_, " bytes takes more than the ",
              limits_.memoryFor(receivedBytes_), " ", unit, " that maxDecodeExpansion (",
              limits_.maxDecodeExpansion, ") allows"});
    }

    DecodeLimits limits_;
    std::size_t receivedBytes_;
    std::uintptr_t stackStart_;
    std::size_t spent_ = 0;
    std::size_t depth_ = 0;
};

} // namespace missive::detail::archive
