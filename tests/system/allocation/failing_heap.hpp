// Control over operator new, which failing_heap.cpp replaces for the whole program.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace allocation {

// Which allocations fail. They are counted from 0, on all threads together.
struct Faults {
    static constexpr std::uint64_t never = std::numeric_limits<std::uint64_t>::max();

    std::uint64_t first = never;
    std::uint64_t second = never;
    bool lasts = false;       // all from the first on
    std::size_t smallest = 0; // smaller ones neither fail nor count
};

// Starts the count anew. Nothing fails, or counts, until a HeapMayFail lives.
void plan(const Faults& faults);

std::uint64_t allocationsCounted();
std::int64_t liveBlocks();

class HeapMayFail {
public:
    HeapMayFail();
    HeapMayFail(const HeapMayFail&) = delete;
    HeapMayFail& operator=(const HeapMayFail&) = delete;
    ~HeapMayFail();
};

} // namespace allocation
