// Pooled: a base for small objects that one thread makes and another uses and frees.
//
// Each thread keeps a stack of free blocks per size, and trades them with a shared depot in
// batches. Blocks come from operator new one by one, so what a burst leaves over is given back.
// If there is no memory for one, the pool waits for some: see allocation.hpp.
//
// Threads: any. Ownership: the process owns the free blocks, until trim() gives them back.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

class BlockPool {
public:
    static constexpr std::size_t step = 16;
    static constexpr std::size_t largest = reusesBlocks ? 512 : 0;

    [[gnu::always_inline]] static void* allocate(std::size_t size) {
        if (size > largest) {
            return allocateOrWait(size);
        }
        Stack& stack = stacks()[classOf(size)];
        if (stack.count == 0) [[unlikely]] {
            return refill(classOf(size));
        }
        // The next few were last touched by another core. Without this, a thread that streams to
        // an endpoint ran 25% slower. Ping-pong and asks on one core were no different.
        prefetchToWrite(stack.blocks[stack.count > lookAhead ? stack.count - lookAhead : 0]);
        return stack.blocks[--stack.count];
    }

    [[gnu::always_inline]] static void deallocate(void* block, std::size_t size) noexcept {
        if (size > largest) {
            ::operator delete(block);
            return;
        }
        Stack& stack = stacks()[classOf(size)];
        if (stack.count == stack.capacity) [[unlikely]] {
            spill(block, classOf(size));
            return;
        }
        stack.blocks[stack.count++] = block;
    }

    // Frees the depot's blocks and the calling thread's. Other threads keep theirs until they end.
    [[gnu::cold]] static void trim() noexcept {
        if (depots_ == nullptr) {
            return;
        }
        for (std::size_t sizeClass = 0; sizeClass < classes; ++sizeClass) {
            Depot& shared = depot(sizeClass);
            Locked guard(shared.lock);
            void** const blocks = std::exchange(shared.blocks, nullptr);
            const std::size_t count = shared.count;
            shared.count = shared.capacity = 0;
            guard.unlock();
            release(blocks, count);
            delete[] blocks;
            Stack& stack = stacks()[sizeClass];
            release(stack.blocks, std::exchange(stack.count, 0));
            stack.made = 0;
        }
    }

private:
    static constexpr std::size_t classes = largest / step + 1;
    // With batches of 32, a thread that streams to a remote endpoint ran 12% slower.
    static constexpr unsigned batch = 256;
    static constexpr unsigned lookAhead = 12;
    // For each size. Without a depot, a stream to a local endpoint ran five times slower. With
    // 1 MiB, bursts from 100 endpoints to one ran 13% slower.
    static constexpr std::size_t depotBytes = std::size_t{16} << 20U;

    struct Stack {
        void** blocks;
        unsigned count;
        unsigned capacity;
        std::size_t made; // how many blocks this thread has allocated
    };
    struct Depot {
        SpinLock lock;
        Relaxed<std::size_t> count;
        std::size_t capacity = 0;
        void** blocks = nullptr;

        // Returns false if there is no memory for that.
        bool makeRoomFor(std::size_t more) noexcept {
            if (count + more > capacity) {
                auto** const larger = new (std::nothrow) void*[2 * (count + more)];
                if (larger == nullptr) {
                    return false;
                }
                std::copy_n(blocks, std::size_t{count}, larger);
                delete[] std::exchange(blocks, larger);
                capacity = 2 * (count + more);
            }
            return true;
        }
    };

    using Depots = std::array<Depot, classes>;

    // Never destroyed: threads may end after static destructors have run. A child process makes
    // its own, since another thread may have been changing these.
    static inline constinit std::atomic<Depots*> depots_{nullptr};
    static inline const AtFork atFork_{[] { depots_ = nullptr; }};

    // The stacks have no destructor, which would cost a check at every use; this has one for them.
    struct ThreadExit {
        ThreadExit() = default;
        ThreadExit(const ThreadExit&) = delete;
        ThreadExit& operator=(const ThreadExit&) = delete;
        ~ThreadExit() {
            threadHasEnded() = true;
            for (std::size_t sizeClass = 0; sizeClass < classes; ++sizeClass) {
                Stack& stack = stacks()[sizeClass];
                giveBack(sizeClass, stack.count);
                delete[] stack.blocks;
                stack = {};
            }
        }
    };

    // The sizes are 8, 24, 40 and so on, which waste nothing beside the 8 bytes that malloc adds.
    static constexpr std::size_t classOf(std::size_t size) noexcept { return (size + 7) / step; }
    static constexpr std::size_t sizeOf(std::size_t sizeClass) { return sizeClass * step + 8; }

    static std::array<Stack, classes>& stacks() noexcept {
        static constinit thread_local std::array<Stack, classes> perSize{};
        return perSize;
    }
    static bool& threadHasEnded() noexcept {
        static constinit thread_local bool ended = false;
        return ended;
    }
    [[gnu::noinline]] static Depot& depot(std::size_t sizeClass) {
        Depots* depots = depots_;
        if (depots == nullptr) {
            std::unique_ptr<Depots> made(retrying([] { return new Depots; }));
            if (depots_.compare_exchange_strong(depots, made.get())) {
                depots = made.release();
            }
        }
        return (*depots)[sizeClass];
    }

    static bool prepare(Stack& stack) {
        if (stack.blocks == nullptr && !threadHasEnded()) {
            static thread_local const ThreadExit atExit;
            stack.blocks = new (std::nothrow) void*[std::size_t{2} * batch];
            stack.capacity = stack.blocks != nullptr ? 2 * batch : 0;
        }
        return stack.blocks != nullptr;
    }

    [[gnu::noinline]] static void* refill(std::size_t sizeClass) {
        Stack& stack = stacks()[sizeClass];
        if (prepare(stack) && depot(sizeClass).count > 0) {
            Depot& shared = depot(sizeClass);
            const Locked guard(shared.lock);
            stack.count = static_cast<unsigned>(std::min<std::size_t>(batch, shared.count));
            shared.count = shared.count - stack.count;
            std::copy_n(shared.blocks + shared.count, stack.count, stack.blocks);
        }
        return stack.count > 0 ? stack.blocks[--stack.count]
                               : allocateOrWait(sizeOf(sizeClass) + paddingAfter(stack.made++));
    }

    // Blocks that are allocated in a row share cache lines. That matters when there are few, since
    // two cores then use the same neighbours all the time, and padding is cheap just then. Without
    // it, two ping-pong pairs run at 0.6 of their speed in half of all heap layouts.
    static std::size_t paddingAfter(std::size_t made) noexcept {
        return made < batch ? 64 - step : 0;
    }

    [[gnu::noinline]] static void spill(void* block, std::size_t sizeClass) noexcept {
        Stack& stack = stacks()[sizeClass];
        if (!prepare(stack)) {
            ::operator delete(block);
            return;
        }
        giveBack(sizeClass, std::min(stack.count, batch));
        stack.blocks[stack.count++] = block;
    }

    static void giveBack(std::size_t sizeClass, unsigned count) noexcept {
        Stack& stack = stacks()[sizeClass];
        stack.count -= count;
        void** const first = stack.blocks + stack.count;
        Depot& shared = depot(sizeClass);
        Locked guard(shared.lock);
        if (shared.count * sizeOf(sizeClass) < depotBytes && shared.makeRoomFor(count)) {
            std::copy_n(first, count, shared.blocks + shared.count);
            shared.count += count;
            return;
        }
        guard.unlock();
        release(first, count);
    }

    static void release(void* const* blocks, std::size_t count) noexcept {
        std::for_each_n(blocks, count, [](void* block) { ::operator delete(block); });
    }
};

struct Pooled {
    [[gnu::always_inline]] static void* operator new(std::size_t size) {
        return BlockPool::allocate(size);
    }
    [[gnu::always_inline]] static void operator delete(void* block, std::size_t size) noexcept {
        BlockPool::deallocate(block, size);
    }
    static void* operator new(std::size_t size, std::align_val_t alignment) {
        return retrying([=] { return ::operator new(size, alignment); });
    }
    static void operator delete(void* block, std::align_val_t alignment) noexcept {
        ::operator delete(block, alignment);
    }
};

} // namespace missive::detail
