// LargeBlocks: keeps a few large buffers for reuse. The allocator would give them back to the
// system, and faulting their pages in again costs more than filling them. Without it, remote
// asks of 1 MiB or 64 MiB ran 21% slower, and downloads of 64 MiB 15% slower.
//
// Threads: any.
// Ownership: the process owns what is kept, until trim() gives it back.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <utility>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

// Reusing blocks would hide a use after free from a sanitizer, and allocations from a test.
#if defined(MISSIVE_DISABLE_POOLS) || defined(__SANITIZE_ADDRESS__)
inline constexpr bool reusesBlocks = false;
#elif defined(__has_feature)
inline constexpr bool reusesBlocks = !__has_feature(address_sanitizer);
#else
inline constexpr bool reusesBlocks = true;
#endif

class LargeBlocks {
public:
    static constexpr std::size_t smallest = std::size_t{32} << 10U;

    // At least `size` bytes, and less than twice that.
    [[gnu::noinline]] static std::span<std::byte> allocate(std::size_t size) {
        Kept& kept = shared();
        Locked guard(kept.lock);
        for (std::size_t index = kept.count; index-- > 0;) {
            if (kept.blocks[index].size() / size == 1) {
                return kept.take(index);
            }
        }
        guard.unlock();
        return {static_cast<std::byte*>(::operator new(size)), size};
    }

    // The oldest make room.
    [[gnu::noinline]] static void deallocate(std::span<std::byte> block) noexcept {
        if (!reusesBlocks || block.size() > mostBytes / 2) {
            ::operator delete(block.data());
            return;
        }
        Kept& kept = shared();
        Locked guard(kept.lock);
        while (kept.bytes + block.size() > mostBytes || kept.count == mostBlocks) {
            const std::span<std::byte> oldest = kept.take(0);
            guard.unlock();
            ::operator delete(oldest.data());
            guard.lock();
        }
        kept.blocks[kept.count++] = block;
        kept.bytes += block.size();
    }

    // Called now and then, so that what a burst needed is not kept for ever, and when memory has
    // run out. Returns whether there was anything.
    static bool trim() noexcept {
        Kept& kept = shared();
        Locked guard(kept.lock);
        const Blocks blocks = kept.blocks;
        const std::size_t count = std::exchange(kept.count, 0);
        kept.bytes = 0;
        guard.unlock();
        for (const std::span<std::byte> block : std::span(blocks).first(count)) {
            ::operator delete(block.data());
        }
        return count > 0;
    }

private:
    // Room for two messages of the default maximum. With 32 MiB, asks of 64 MiB ran 22% slower.
    static constexpr std::size_t mostBytes = std::size_t{288} << 20U;
    static constexpr std::size_t mostBlocks = 32;

    using Blocks = std::array<std::span<std::byte>, mostBlocks>;

    struct Kept {
        SpinLock lock;
        std::size_t bytes = 0;
        std::size_t count = 0;
        Blocks blocks{}; // oldest first

        std::span<std::byte> take(std::size_t index) noexcept {
            const std::span<std::byte> block = blocks[index];
            for (--count; index < count; ++index) {
                blocks[index] = blocks[index + 1];
            }
            bytes -= block.size();
            return block;
        }
    };

    // It has no destructor: threads may end after static destructors have run.
    static Kept& shared() noexcept {
        static constinit Kept kept;
        return kept;
    }

    // Another thread may have been changing the list.
    static void startAfresh() noexcept { std::construct_at(&shared()); }
    static inline const AtFork atFork_{startAfresh};
};

} // namespace missive::detail
