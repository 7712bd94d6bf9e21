// The fields of a plain aggregate, found without its help.
//
// A structured binding of the wrong size is a hard error, so PlainAggregate holds only where the
// count is certain. Base classes, C arrays, unions and more than `mostFields` fields rule it out.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <type_traits>
#include <utility>

namespace missive::detail {

inline constexpr std::size_t mostFields = 24;

// Initialises any field but a union. It is const, so that it loses to a field's own converting
// constructor instead of tying with it. Never called, but compilers may ask for the body.
template <std::size_t>
struct AnyField {
    template <class Field>
        requires(!std::is_union_v<Field>)
    operator Field() const {
        std::abort();
    }
};

struct AnyReference {
    template <class Field>
    operator Field&() const {
        std::abort();
    }
};

// Like AnyField, but initialises neither T itself nor a base class of it. The refusal is not const,
// so that it never loses.
template <class T>
struct FirstField {
    template <class Field>
        requires(!std::is_base_of_v<Field, T> && !std::is_union_v<Field>)
    operator Field() const {
        std::abort();
    }
    template <class Base>
        requires(std::is_base_of_v<Base, T> && !std::is_same_v<Base, T>)
    operator Base() = delete;
};

// Whether T, which takes that many initialisers and no more, has that many fields.
template <class T, std::size_t... Rest>
consteval bool takesOnePerField(std::index_sequence<Rest...>) {
    using First = FirstField<T>;
    // Braces spread initialisers over the parts of an array, union or base; parentheses do not.
    const bool spreads = !requires { T(First{}, AnyField<Rest>{}...); };
    const bool stoppedEarly = requires { T{First{}, AnyField<Rest>{}..., {}}; } || requires {
        T{First{}, AnyField<Rest>{}..., {AnyField<0>{}}};
    } || requires { T{First{}, AnyField<Rest>{}..., AnyReference{}}; };
    return !spreads && !stoppedEarly;
}

// Zero when the count is not certain.
template <class T, std::size_t... Index>
consteval std::size_t countFields(std::index_sequence<Index...> = {}) {
    constexpr std::size_t count = sizeof...(Index);
    if constexpr (count > mostFields) {
        return 0;
    } else if constexpr (
        count == 0 || !requires { T{AnyField<Index>{}...}; } ||
        requires { T{AnyField<Index>{}..., AnyField<count>{}}; }) {
        return countFields<T>(std::make_index_sequence<count + 1>{});
    } else {
        return takesOnePerField<T>(std::make_index_sequence<count - 1>{}) ? count : 0;
    }
}

template <class T>
concept PlainAggregate = std::is_class_v<T> && std::is_aggregate_v<T> &&
                         !requires { std::tuple_size<T>::value; } && countFields<T>() > 0;

// Calls `visit` once, with all the fields, and returns its result. Does nothing, and returns void,
// if it cannot take them, as when a reference that is not const would have to bind to a bit-field.
template <class Object, PlainAggregate T = std::remove_const_t<Object>>
auto withFields(Object& object, const auto& visit) {
#define MISSIVE_BIND(count, ...)                                                                   \
    if constexpr (countFields<T>() == (count)) {                                                   \
        auto& [__VA_ARGS__] = object;                                                              \
        if constexpr (requires { visit(__VA_ARGS__); }) {                                          \
            return visit(__VA_ARGS__);                                                             \
        }                                                                                          \
    }
    MISSIVE_BIND(1, a)
    MISSIVE_BIND(2, a, b)
    MISSIVE_BIND(3, a, b, c)
    MISSIVE_BIND(4, a, b, c, d)
    MISSIVE_BIND(5, a, b, c, d, e)
    MISSIVE_BIND(6, a, b, c, d, e, f)
    MISSIVE_BIND(7, a, b, c, d, e, f, g)
    MISSIVE_BIND(8, a, b, c, d, e, f, g, h)
    MISSIVE_BIND(9, a, b, c, d, e, f, g, h, i)
    MISSIVE_BIND(10, a, b, c, d, e, f, g, h, i, j)
    MISSIVE_BIND(11, a, b, c, d, e, f, g, h, i, j, k)
    MISSIVE_BIND(12, a, b, c, d, e, f, g, h, i, j, k, l)
    MISSIVE_BIND(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
    MISSIVE_BIND(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    MISSIVE_BIND(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
    MISSIVE_BIND(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
    MISSIVE_BIND(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
    MISSIVE_BIND(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
    MISSIVE_BIND(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
    MISSIVE_BIND(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
    MISSIVE_BIND(21, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
    MISSIVE_BIND(22, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
    MISSIVE_BIND(23, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
    MISSIVE_BIND(24, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
#undef MISSIVE_BIND
}

template <class... Fields>
struct FieldTypes {};

struct ListFieldTypes {
    template <class... Fields>
    FieldTypes<Fields...> operator()(Fields&... /*fields*/) const {
        return {};
    }
};

template <PlainAggregate T>
using FieldTypesOf = decltype(withFields(std::declval<T&>(), ListFieldTypes()));

// An aggregate whose every field can be changed through a reference.
template <class T>
concept WritableAggregate = PlainAggregate<T> && !std::is_void_v<FieldTypesOf<T>>;

} // namespace missive::detail
