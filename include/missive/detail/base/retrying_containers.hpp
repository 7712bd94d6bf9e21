// Containers for bookkeeping, which wait for memory when there is none. See allocation.hpp.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include <missive/detail/base/allocation.hpp>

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
using RetryingVector = std::vector<T, RetryingAllocator<T>>;

template <class T>
using RetryingList = std::list<T, RetryingAllocator<T>>;

template <class Key, class Value>
using RetryingMap =
    std::map<Key, Value, std::less<>, RetryingAllocator<std::pair<const Key, Value>>>;

template <class Key, class Value>
using RetryingMultimap =
    std::multimap<Key, Value, std::less<>, RetryingAllocator<std::pair<const Key, Value>>>;

} // namespace missive::detail
