// What standard containers take from the heap, as far as decoding must allow for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <type_traits>
#include <variant>

#include <missive/detail/base/fields.hpp>
#include <missive/serializer/archive/shapes.hpp>

namespace missive::detail::archive {

// The allocator's header, and its rounding up.
inline constexpr std::size_t allocationOverhead = 3 * sizeof(void*);

// A deque has a block of elements, and an index of its blocks.
template <class Element>
inline constexpr std::size_t dequeBytes = (8 * sizeof(void*)) + (2 * allocationOverhead) +
#if defined(_LIBCPP_VERSION)
                                          std::max<std::size_t>(4096, 16 * sizeof(Element));
inline constexpr bool emptyDequeAllocates = false;
#else
                                          std::max<std::size_t>(512, sizeof(Element));
inline constexpr bool emptyDequeAllocates = true;
#endif

// The first test spares the compiler from taking most of them apart.
template <class T>
concept OwningAggregate = !std::is_trivially_destructible_v<T> && WritableAggregate<T>;

// What the standard containers in a new T hold before anything is read into them. The members of a
// class that is no plain aggregate cannot be seen here; StructScope charges those as it meets them.
template <class Qualified>
consteval std::size_t emptyBytesOf() {
    using T = std::remove_cv_t<Qualified>;
    constexpr auto sum = []<template <class...> class Of, class... Parts>(Of<Parts...>*) {
        return (emptyBytesOf<Parts>() + ... + 0);
    };
    if constexpr (InstanceOf<T, std::deque>) {
        return emptyDequeAllocates ? dequeBytes<ElementOf<T>> : 0;
    } else if constexpr (std::is_array_v<T>) {
        return std::extent_v<T> * emptyBytesOf<ElementOf<T>>();
    } else if constexpr (isArray<T>) {
        return std::tuple_size_v<T> * emptyBytesOf<ElementOf<T>>();
    } else if constexpr (Adaptor<T>) {
        return emptyBytesOf<typename T::container_type>();
    } else if constexpr (Tuple<T>) {
        return sum(static_cast<T*>(nullptr));
    } else if constexpr (InstanceOf<T, std::variant>) {
        return emptyBytesOf<std::variant_alternative_t<0, T>>();
    } else if constexpr (OwningAggregate<T>) {
        return sum(static_cast<FieldTypesOf<T>*>(nullptr));
    } else {
        return 0;
    }
}

template <class T>
inline constexpr std::size_t objectBytesOf = sizeof(T) + emptyBytesOf<T>();

// What one more element of a container takes.
template <class T>
consteval std::size_t elementBytesOf() {
    constexpr std::size_t object = objectBytesOf<typename T::value_type>;
    if constexpr (Set<T> || Map<T>) {
        return object + (4 * sizeof(void*)) + allocationOverhead;
    } else if constexpr (OneOf<T, std::list, std::forward_list>) {
        return object + (2 * sizeof(void*)) + allocationOverhead;
    } else {
        return object;
    }
}

// What a container allocates beyond its elements, once it has any.
template <class T>
constexpr std::size_t blockBytesOf(std::size_t count) {
    if constexpr (InstanceOf<T, std::deque> && !emptyDequeAllocates) {
        return count == 0 ? 0 : dequeBytes<ElementOf<T>>;
    } else {
        return count == 0 ? 0 : allocationOverhead;
    }
}

// What loading a user's struct may allocate.
struct StructCosts {
    bool includesFields = false; // emptyBytesOf has seen its fields

    // For a size tag. Elements may be packed into binary data as bits, but that is allowed only if
    // they are known to be small or can be charged, since the tag alone has them allocated.
    std::size_t elementBytes = 1;
    std::size_t elementsPerByte = 1;
};

template <class T>
concept OfNumbers = std::is_arithmetic_v<T> || std::is_scalar_v<typename T::value_type>;

template <class T>
consteval StructCosts findStructCosts() {
    constexpr std::size_t bitsPerByte = 8;
    StructCosts costs{.includesFields = WritableAggregate<T>};
    if constexpr (requires { sizeof(typename T::value_type); }) {
        costs.elementBytes = objectBytesOf<typename T::value_type>;
        costs.elementsPerByte = bitsPerByte;
    } else if constexpr (WritableAggregate<T>) {
        const auto areOfNumbers = []<class... Fields>(FieldTypes<Fields...>) {
            return (OfNumbers<Fields> && ...);
        };
        costs.elementsPerByte = areOfNumbers(FieldTypesOf<T>()) ? bitsPerByte : 1;
    }
    return costs;
}

template <class T>
inline constexpr StructCosts structCosts = findStructCosts<T>();

} // namespace missive::detail::archive
