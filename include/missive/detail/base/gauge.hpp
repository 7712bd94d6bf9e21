// Gauge: a sum whose parts are changed by many threads.
//
// Threads: any. It is only a number to decide by and guards no data, so it is relaxed.
#pragma once

#include <atomic>
#include <cstdint>

namespace missive::detail {

class Gauge {
public:
    std::uint64_t value() const noexcept { return value_.load(std::memory_order_relaxed); }

    // How often it has fallen. The count may wrap.
    std::uint32_t falls() const noexcept { return falls_.load(std::memory_order_relaxed); }

    // One of its parts has changed.
    void replace(std::uint64_t before, std::uint64_t after) noexcept {
        value_.fetch_add(after - before, std::memory_order_relaxed);
        if (after < before) {
            falls_.fetch_add(1, std::memory_order_relaxed);
        }
    }

private:
    std::atomic<std::uint64_t> value_{0};
    std::atomic<std::uint32_t> falls_{0};
};

} // namespace missive::detail
