// Defaults: which fields have a value of their own, and so may be missing from an older sender's
// struct. A local variable of a load function has none, and would deliver whatever the stack held.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>

#include <cereal/cereal.hpp>

#include <missive/core/instance_of.hpp>

namespace missive::detail::archive {

// Whether `T object;` leaves part of it without a value. That is when `const T object;` is refused.
template <class T>
concept LacksInitialisers = requires { ::new T; } && !requires { ::new const T; };

// A temporary that stands for other variables, as std::tie makes one.
template <class T>
inline constexpr bool isTie = false;
template <class... Parts>
inline constexpr bool isTie<std::tuple<Parts&...>> = true;

// The memory of an object.
class Region {
public:
    Region() = default;
    template <class T>
    explicit Region(const T* object) noexcept
        : start_(reinterpret_cast<std::uintptr_t>(object)), size_(sizeof(T)) {}

    bool contains(const volatile void* part) const noexcept {
        return reinterpret_cast<std::uintptr_t>(part) - start_ < size_;
    }

private:
    std::uintptr_t start_ = 0;
    std::size_t size_ = 0;
};

struct Defaults {
    Region object;        // the one being loaded; for a base class, the whole object
    Region uninitialised; // a variable of some load function, whose type lacks initialisers

    template <class T>
    bool cover(const T& field) const noexcept {
        if constexpr (InstanceOf<T, cereal::base_class> ||
                      InstanceOf<T, cereal::virtual_base_class>) {
            return cover(*field.base_ptr);
        } else if constexpr (InstanceOf<T, cereal::SizeTag>) {
            return cover(field.size);
        } else if constexpr (InstanceOf<T, cereal::BinaryData>) {
            return field.size == 0 ||
                   (object.contains(field.data) && !uninitialised.contains(field.data));
        } else if constexpr (isTie<T>) {
            return std::apply([this](const auto&... parts) { return (this->cover(parts) && ...); },
                              field);
        } else {
            const T* const address = std::addressof(field);
            return object.contains(address) &&
                   !(LacksInitialisers<T> && uninitialised.contains(address));
        }
    }
};

} // namespace missive::detail::archive
