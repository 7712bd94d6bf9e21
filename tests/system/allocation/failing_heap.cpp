// Replaces the array and sized forms too, since a sanitizer's would not forward to ours.
#include "system/allocation/failing_heap.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace allocation {
namespace {

Faults planned; // written only while no env has threads
std::atomic<bool> mayFail{false};
std::atomic<std::uint64_t> counted{0};
std::atomic<std::int64_t> live{0};

bool isDueToFail(std::size_t size) noexcept {
    if (!mayFail || size < planned.smallest) {
        return false;
    }
    const std::uint64_t number = counted.fetch_add(1, std::memory_order_relaxed);
    return number == planned.first || number == planned.second ||
           (planned.lasts && number > planned.first);
}

void* tryAllocate(std::size_t size, std::align_val_t alignment = {}) noexcept {
    void* block = nullptr;
    const std::size_t aligned =
        std::max(static_cast<std::size_t>(alignment), alignof(std::max_align_t));
    if (isDueToFail(size) || posix_memalign(&block, aligned, std::max<std::size_t>(size, 1)) != 0) {
        return nullptr;
    }
    live.fetch_add(1, std::memory_order_relaxed);
    return block;
}

void* allocate(std::size_t size, std::align_val_t alignment = {}) {
    void* const block = tryAllocate(size, alignment);
    return block != nullptr ? block : throw std::bad_alloc();
}

void deallocate(void* block) noexcept {
    live.fetch_sub(block != nullptr ? 1 : 0, std::memory_order_release);
    std::free(block);
}

} // namespace

void plan(const Faults& faults) {
    planned = faults;
    counted = 0;
}

std::uint64_t allocationsCounted() {
    return counted;
}
std::int64_t liveBlocks() {
    return live;
}

HeapMayFail::HeapMayFail() {
    mayFail = true;
}
HeapMayFail::~HeapMayFail() {
    mayFail = false;
}

} // namespace allocation

// clang-format off
using allocation::allocate, allocation::deallocate, allocation::tryAllocate;
using Alignment = std::align_val_t;
using Size = std::size_t;

void* operator new(Size size) { return allocate(size); }
void* operator new[](Size size) { return allocate(size); }
void* operator new(Size size, Alignment alignment) { return allocate(size, alignment); }
void* operator new[](Size size, Alignment alignment) { return allocate(size, alignment); }
void* operator new(Size size, const std::nothrow_t& /*tag*/) noexcept { return tryAllocate(size); }
void* operator new[](Size size, const std::nothrow_t& /*tag*/) noexcept { return tryAllocate(size); }
void operator delete(void* block) noexcept { deallocate(block); }
void operator delete[](void* block) noexcept { deallocate(block); }
void operator delete(void* block, Size /*size*/) noexcept { deallocate(block); }
void operator delete[](void* block, Size /*size*/) noexcept { deallocate(block); }
void operator delete(void* block, Alignment /*alignment*/) noexcept { deallocate(block); }
void operator delete[](void* block, Alignment /*alignment*/) noexcept { deallocate(block); }
void operator delete(void* block, Size /*size*/, Alignment /*alignment*/) noexcept { deallocate(block); }
void operator delete[](void* block, Size /*size*/, Alignment /*alignment*/) noexcept { deallocate(block); }
// clang-format on
