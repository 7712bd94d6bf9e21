// What standard containers take from the heap, as far as decoding must allow for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <type_traits>

#include <missive/core/fields.hpp>
#include <missive/serializer/archive/shapes.hpp>

namespace missive::detail::archive {

// The allocator's header, and its rounding up.
inline constexpr std::size_t allocationOverhead = 3 * sizeof(void*);

// What one more element takes.
template <class T>
consteval std::size_t elementBytesOf() {
    if constexpr (Set<T> || Map<T>) {
        return sizeof(typename T::value_type) + (4 * sizeof(void*)) + allocationOverhead;
    } else if constexpr (OneOf<T, std::list, std::forward_list>) {
        return sizeof(typename T::value_type) + (2 * sizeof(void*)) + allocationOverhead;
    } else {
        return sizeof(typename T::value_type);
    }
}

// What a container of `count` elements takes beyond them. A deque has a block and an index of
// blocks: with libc++ from its first element on, and with libstdc++ even when it is empty.
template <class T>
constexpr std::size_t blockBytesOf(std::size_t count) {
    if constexpr (InstanceOf<T, std::deque>) {
        constexpr std::size_t index = (8 * sizeof(void*)) + (2 * allocationOverhead);
#if defined(_LIBCPP_VERSION)
        return count == 0 ? 0 : index + std::max<std::size_t>(4096, 16 * sizeof(ElementOf<T>));
#else
        return index + std::max<std::size_t>(512, sizeof(ElementOf<T>));
#endif
    } else {
        return count == 0 ? 0 : allocationOverhead;
    }
}

// What the standard containers in a new T hold before anything is read into them.
template <class Qualified>
consteval std::size_t emptyBytesOf() {
    using T = std::remove_cv_t<Qualified>;
    constexpr auto sum = []<template <class...> class Of, class... Parts>(Of<Parts...>*) {
        return (emptyBytesOf<Parts>() + ... + 0);
    };
    if constexpr (std::is_trivially_destructible_v<T>) {
        return 0;
    } else if constexpr (isArray<T>) {
        return sizeof(T) / sizeof(ElementOf<T>) * emptyBytesOf<ElementOf<T>>();
    } else if constexpr (Adaptor<T>) {
        return emptyBytesOf<typename T::container_type>();
    } else if constexpr (Tuple<T>) {
        return sum(static_cast<T*>(nullptr));
    } else if constexpr (InstanceOf<T, std::variant>) {
        return emptyBytesOf<std::variant_alternative_t<0, T>>();
    } else if constexpr (StandardType<T>) {
        return blockBytesOf<T>(0);
    } else if constexpr (WritableAggregate<T>) {
        return sum(static_cast<FieldTypesOf<T>*>(nullptr));
    } else {
        // Its members cannot be seen, so allow for as many deques as would fit, within reason.
        using Deque = std::deque<char>;
        return std::min<std::size_t>(sizeof(T) / sizeof(Deque), 16) * blockBytesOf<Deque>(0);
    }
}

// The same for an argument of an archive, which may stand for a base class.
template <class T>
consteval std::size_t emptyBytesOfField() {
    if constexpr (OneOf<T, cereal::base_class, cereal::virtual_base_class>) {
        return emptyBytesOf<std::remove_pointer_t<decltype(T::base_ptr)>>();
    } else {
        return emptyBytesOf<T>();
    }
}

// What one element takes in a user's container, which may construct them all before it reads any.
template <class T>
consteval std::size_t announcedElementBytesOf() {
    if constexpr (requires { sizeof(typename T::value_type); }) {
        return sizeof(typename T::value_type) + emptyBytesOf<typename T::value_type>();
    } else {
        return sizeof(int); // a guess
    }
}

} // namespace missive::detail::archive
