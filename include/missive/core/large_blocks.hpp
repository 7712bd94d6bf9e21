// LargeBlocks: keeps a few large buffers for reuse. The allocator would give them back to the
// system, and faulting their pages in again costs more than filling them.
#pragma once

#include <cstddef>
#include <iterator>
#include <new>
#include <span>
#include <utility>
#include <vector>

#include <missive/core/pooled.hpp>

namespace missive::detail {

class LargeBlocks {
public:
    static constexpr std::size_t smallest = std::size_t{32} << 10U;

    // At least `size` bytes, and less than twice that.
    [[gnu::noinline]] static std::span<std::byte> allocate(std::size_t size) {
        Kept& kept = shared();
        Locked guard(kept.lock);
        for (auto block = kept.blocks.rbegin(); block != kept.blocks.rend(); ++block) {
            if (const std::span<std::byte> found = *block; found.size() / size == 1) {
                kept.blocks.erase(std::next(block).base());
                kept.bytes -= found.size();
                return found;
            }
        }
        guard.unlock();
        return {static_cast<std::byte*>(::operator new(size)), size};
    }

    // The oldest make room.
    [[gnu::noinline]] static void deallocate(std::span<std::byte> block) noexcept {
        if (isAddressSanitized || block.size() > mostBytes / 2) {
            ::operator delete(block.data());
            return;
        }
        Kept& kept = shared();
        Locked guard(kept.lock);
        kept.blocks.push_back(block);
        kept.bytes += block.size();
        while (kept.bytes > mostBytes || kept.blocks.size() > mostBlocks) {
            const std::span<std::byte> oldest = kept.blocks.front();
            kept.blocks.erase(kept.blocks.begin());
            kept.bytes -= oldest.size();
            guard.unlock();
            ::operator delete(oldest.data());
            guard.lock();
        }
    }

    // Called now and then, so that what a burst needed is not kept for ever. Returns whether
    // there was anything.
    static bool trim() {
        Blocks blocks = emptyList();
        Kept& kept = shared();
        Locked guard(kept.lock);
        blocks.swap(kept.blocks);
        kept.bytes = 0;
        guard.unlock();
        for (const std::span<std::byte> block : blocks) {
            ::operator delete(block.data());
        }
        return !blocks.empty();
    }

private:
    static constexpr std::size_t mostBytes = std::size_t{288} << 20U;
    static constexpr std::size_t mostBlocks = 32;

    using Blocks = std::vector<std::span<std::byte>>;

    // With room to spare, so that freeing never allocates.
    static Blocks emptyList() {
        Blocks blocks;
        blocks.reserve(2 * mostBlocks);
        return blocks;
    }

    struct Kept {
        SpinLock lock;
        std::size_t bytes = 0;
        Blocks blocks = emptyList();
    };

    // Never destroyed: threads may end after static destructors have run.
    static Kept& shared() {
        static Kept& kept = *new Kept;
        return kept;
    }
};

} // namespace missive::detail
