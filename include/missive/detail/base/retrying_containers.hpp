// Containers for bookkeeping, which wait for memory when there is none. See allocation.hpp.
#pragma once

#include <cstddef>
#include <list>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_map.hpp>
#include <missive/detail/base/retrying_vector.hpp>

namespace missive::detail {

template <class T>
struct RetryingAllocator {
    using value_type = T;

    RetryingAllocator() = default;
    template <class Other>
    RetryingAllocator(const RetryingAllocator<Other>& /*other*/) noexcept {}

    // Containers keep `count` under max_size(), so the product does not overflow.
    static T* allocate(std::size_t count) {
        static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
        return static_cast<T*>(
            allocateOrWait(count * sizeof(T))); // NOLINT(bugprone-sizeof-expression)
    }
    static void deallocate(T* block, std::size_t /*count*/) noexcept {
        ::operator delete(static_cast<void*>(block));
    }

    bool operator==(const RetryingAllocator&) const = default;
};

template <class T>
using RetryingList = std::list<T, RetryingAllocator<T>>;

} // namespace missive::detail
