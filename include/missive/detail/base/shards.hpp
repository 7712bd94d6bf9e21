// Shards: what every core would write is cut into parts, and each thread writes its own.
//
// Threads: any. With more threads than shards some share one, so a shard still needs its lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <missive/detail/base/counted.hpp>

namespace missive::detail {

inline constexpr std::size_t shardCount = 16;

inline std::uint8_t ownShard() noexcept {
    static constinit std::atomic<unsigned> threads{0};
    static constinit thread_local unsigned number = 0;
    if (number == 0) [[unlikely]] {
        number = ++threads;
    }
    return static_cast<std::uint8_t>(number % shardCount);
}

// For an object whose holders come and go on all cores. Those of one shard share one reference.
class ShardedCounted : public Counted {
public:
    // The caller must hold a reference already. The orderings are as in Counted.
    void retainIn(std::size_t shard) noexcept {
        if (shards_[shard].holders.fetch_add(1, std::memory_order_relaxed) == 0) {
            retain();
        }
    }
    void releaseIn(std::size_t shard) noexcept {
        if (shards_[shard].holders.fetch_sub(1, std::memory_order_acq_rel) == 1) {
            release();
        }
    }

private:
    struct alignas(64) Shard {
        std::atomic<std::uint32_t> holders{0};
    };
    std::array<Shard, shardCount> shards_;
};

} // namespace missive::detail
