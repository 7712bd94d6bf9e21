// Sorting C++ types by how they travel, and refusing those that cannot do so safely.
//
// Standard types are handled here and never through cereal/types/*, whose loaders trust their
// input. So a message is encoded the same way whichever of those headers a source file includes.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <bitset>
#include <chrono>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <set>
#include <stack>
#include <string>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <valarray>
#include <variant>
#include <vector>

#include <cereal/cereal.hpp>

#include <missive/detail/base/fields.hpp>
#include <missive/detail/base/instance_of.hpp>
#include <missive/serializer/archive/hooks.hpp>
#include <missive/serializer/archive/inherited.hpp>

namespace missive::detail::archive {

// The last parameter makes argument-dependent lookup search namespace cereal, where users put the
// functions for types that they cannot edit.
template <class Format, class = cereal::access>
class OutputArchive;
template <class Format, class = cereal::access>
class InputArchive;

struct NotText {};

template <class Format>
using ArchiveKind = std::conditional_t<Format::isText, cereal::traits::TextArchive, NotText>;

template <class T, template <class...> class... Templates>
concept OneOf = (InstanceOf<T, Templates> || ...);

template <class T, class Format>
concept PlainEnum = std::is_enum_v<T> && !enum_probe::HasOwnHook<T, OutputArchive<Format>>;

// Only such an enum can be list-initialised from a number.
template <class T>
concept HasFixedUnderlyingType = requires { T{std::underlying_type_t<T>{}}; };

template <class T, class Format>
concept Number = (std::is_arithmetic_v<T> && sizeof(T) <= 8 && !std::same_as<T, long double>) ||
                 (PlainEnum<T, Format> && HasFixedUnderlyingType<T>);

// Types that differ between platforms in name or sign alone map to one type here.
template <class T>
consteval auto wireNumber() {
    if constexpr (std::is_enum_v<T>) {
        return wireNumber<std::underlying_type_t<T>>();
    } else if constexpr (std::same_as<T, bool> || std::is_floating_point_v<T>) {
        return T{};
    } else if constexpr (std::same_as<T, char> || std::same_as<T, char8_t>) {
        return char{};
    } else {
        using Widths = std::tuple<std::int8_t, std::int16_t, std::int32_t, std::int64_t>;
        using Signed = std::tuple_element_t<std::countr_zero(sizeof(T)), Widths>;
        constexpr bool isSigned = std::is_signed_v<T> && !std::same_as<T, wchar_t>;
        return std::conditional_t<isSigned, Signed, std::make_unsigned_t<Signed>>{};
    }
}

template <class T>
using WireNumber = decltype(wireNumber<T>());

template <class T>
inline constexpr bool isArray = std::is_bounded_array_v<T>;
template <class T, std::size_t size>
inline constexpr bool isArray<std::array<T, size>> = true;

template <class T>
inline constexpr bool isBitset = false;
template <std::size_t size>
inline constexpr bool isBitset<std::bitset<size>> = true;

template <class T>
concept Sequence = OneOf<T, std::basic_string, std::vector, std::deque, std::list,
                         std::forward_list, std::valarray>;
template <class T>
concept Set = OneOf<T, std::set, std::multiset, std::unordered_set, std::unordered_multiset>;
template <class T>
concept Map = OneOf<T, std::map, std::multimap, std::unordered_map, std::unordered_multimap>;
template <class T>
concept Collection = Sequence<T> || Set<T> || Map<T> || isArray<T>;
template <class T>
concept Adaptor = OneOf<T, std::queue, std::stack, std::priority_queue>;
template <class T>
concept Tuple = OneOf<T, std::pair, std::tuple>;
template <class T>
concept SmartPointer = OneOf<T, std::unique_ptr, std::shared_ptr>;

template <class T>
concept PolymorphicPointer = SmartPointer<T> && std::is_polymorphic_v<typename T::element_type> &&
                             !std::is_final_v<typename T::element_type>;

template <class T>
concept ObjectPointer = SmartPointer<T> && !PolymorphicPointer<T> && requires(T pointer) {
    pointer.operator->();
    *pointer;
};

template <class T>
concept Wrapper = OneOf<T, std::optional, std::atomic, std::complex>;
template <class T>
concept Time = OneOf<T, std::chrono::duration, std::chrono::time_point>;

template <class T>
concept StandardType = Collection<T> || isBitset<T> || Adaptor<T> || Tuple<T> || ObjectPointer<T> ||
                       Wrapper<T> || Time<T> || InstanceOf<T, std::variant>;

// Types that cereal's own headers would take, and that must not reach them.
template <class T, class Format>
concept Refused =
    std::is_pointer_v<T> || OneOf<T, std::weak_ptr, cereal::DeferredData> ||
    (SmartPointer<T> && !ObjectPointer<T>) || (PlainEnum<T, Format> && !HasFixedUnderlyingType<T>);

// Stands for cereal's own archives, to find functions that were written for those alone.
struct OtherArchive : cereal::traits::TextArchive {
    using is_saving = std::true_type;
    using is_loading = std::false_type;

    template <class Archive>
        requires std::convertible_to<Archive*, const cereal::detail::OutputArchiveBase*>
    operator Archive&() const;
};

// An aggregate with a cereal function that does not apply has said that it wants something else.
template <class T, class Format>
concept FieldByField =
    std::is_aggregate_v<T> && hookOf<T, OutputArchive<Format>>.candidates == 0 &&
    hookOf<T, InputArchive<Format>>.candidates == 0 && hookOf<T, OtherArchive>.candidates == 0 &&
    !cereal::traits::has_load_and_construct<T, InputArchive<Format>>::value && WritableAggregate<T>;

template <class T, class Archive>
concept UserType = !StandardType<T> && !Refused<T, typename Archive::Format> &&
                   !InheritsPartialHook<T, OutputArchive<typename Archive::Format>> &&
                   (hookOf<T, Archive>.candidates == 1 ||
                    (hookOf<T, Archive>.candidates == 0 && std::is_empty_v<T>) ||
                    FieldByField<T, typename Archive::Format>);

template <class T, class Archive>
concept UserStruct = UserType<T, Archive> && !hookOf<T, Archive>.isMinimal();

// An unversioned minimal form travels as its number or string alone.
template <class T, class Archive>
concept TravelsAsStruct = !Number<T, typename Archive::Format> && UserType<T, Archive> &&
                          (!hookOf<T, Archive>.isMinimal() || hookOf<T, Archive>.isVersioned);

// They then run inside the struct. Any others run outside, where archiving a value throws.
template <class T, class Archive>
concept PrologueAndEpilogueMayArchive =
    TravelsAsStruct<T, Archive> &&
    !SkipsPrologueOrEpilogueIfConst<T, OutputArchive<typename Archive::Format>>;

// What the save_minimal of T returns.
template <class T, class Format>
using MinimalOf =
    decltype(archive::runHook(std::declval<OutputArchive<Format>&>(), std::declval<const T&>(), 0));

template <class T, class Archive>
concept LoadsByConstructing = Archive::is_loading::value && std::is_class_v<T> &&
                              cereal::traits::has_load_and_construct<T, Archive>::value;

template <class T>
struct CollectionTraits {
    using Element = typename T::value_type;
};
template <class T, std::size_t size>
struct CollectionTraits<T[size]> {
    using Element = T;
};
template <std::size_t size>
struct CollectionTraits<std::bitset<size>> {
    using Element = bool;
};
template <class T>
using ElementOf = std::remove_cv_t<typename CollectionTraits<T>::Element>;

// The protected parts of a queue or stack.
template <Adaptor T>
struct AdaptorAccess : T {
    static auto& container(auto& adaptor) { return adaptor.*&AdaptorAccess::c; }
    static auto& order(auto& adaptor) { return adaptor.*&AdaptorAccess::comp; }
};

// It travels with its comparator, which decides what is on top.
template <class T>
concept QueueWithStatefulOrder =
    InstanceOf<T, std::priority_queue> && !std::is_empty_v<typename T::value_compare>;

// Clocks have different epochs. The numbers travel on the wire.
template <class Clock>
inline constexpr std::uint8_t clockId = 0;
template <>
inline constexpr std::uint8_t clockId<std::chrono::system_clock> = 1;
template <>
inline constexpr std::uint8_t clockId<std::chrono::steady_clock> = 2;

// Looks through standard types, but not into a user's structs, which may contain themselves.
template <class Qualified, class Archive>
consteval bool canArchive() {
    using T = std::remove_cvref_t<Qualified>;
    if constexpr (Number<T, typename Archive::Format> || isBitset<T> || Time<T>) {
        return true;
    } else if constexpr (QueueWithStatefulOrder<T>) {
        return canArchive<ElementOf<T>, Archive>() &&
               canArchive<typename T::value_compare, Archive>();
    } else if constexpr (Collection<T> || Adaptor<T> || Wrapper<T>) {
        return canArchive<ElementOf<T>, Archive>();
    } else if constexpr (Tuple<T> || InstanceOf<T, std::variant>) {
        return []<template <class...> class Of, class... Parts>(Of<Parts...>*) {
            return (canArchive<Parts, Archive>() && ...);
        }(static_cast<T*>(nullptr));
    } else if constexpr (ObjectPointer<T>) {
        using Pointee = typename T::element_type;
        return LoadsByConstructing<Pointee, Archive> || canArchive<Pointee, Archive>();
    } else {
        return UserType<T, Archive>;
    }
}

template <class T, class Archive>
concept Archivable = canArchive<T, Archive>();

// Fails to compile, with the one sentence that applies.
template <class T, class Archive>
void explainRefusal() {
    constexpr bool never = !std::is_same_v<T, T>;
    if constexpr (PolymorphicPointer<T>) {
        static_assert(never, "missive: a pointer to a polymorphic class would let the peer choose "
                             "the class, so send a std::variant instead.");
    } else if constexpr (InstanceOf<T, std::weak_ptr>) {
        static_assert(never, "missive: a std::weak_ptr would expire on arrival, so send an id or a "
                             "std::shared_ptr instead.");
    } else if constexpr (std::is_pointer_v<T> || SmartPointer<T>) {
        static_assert(never, "missive: this pointer does not own exactly one object, so send a "
                             "value, a container or a std::unique_ptr instead.");
    } else if constexpr (InstanceOf<T, cereal::DeferredData>) {
        static_assert(never, "missive: cereal::defer keeps references that hostile input can leave "
                             "dangling, so archive the value directly.");
    } else if constexpr (Refused<T, typename Archive::Format>) {
        static_assert(never, "missive: this enum cannot hold every value that a peer may send, so "
                             "make it an enum class or give it an underlying type.");
    } else if constexpr (std::is_arithmetic_v<T>) {
        static_assert(never, "missive: this number type differs between platforms, so send a "
                             "double or integers of at most 64 bits instead.");
    } else if constexpr (hookOf<T, Archive>.candidates > 1) {
        static_assert(never, "missive: this type has several cereal functions, perhaps inherited, "
                             "so pick one with CEREAL_SPECIALIZE_FOR_ALL_ARCHIVES.");
    } else if constexpr (InheritsPartialHook<T, OutputArchive<typename Archive::Format>>) {
        static_assert(never, "missive: this type is larger than the base whose cereal function it "
                             "inherits, so give it a serialize of its own.");
    } else if constexpr (std::is_aggregate_v<T>) {
        static_assert(never, "missive: this aggregate cannot be taken apart field by field, so "
                             "give it a member such as void serialize(auto& ar) { ar(a, b); }.");
    } else {
        static_assert(never, "missive: this type cannot be serialized, so give it a member such as "
                             "void serialize(auto& ar) { ar(a, b); }.");
    }
}

// What cereal's own archives have functions for, and ours handle without any.
template <class T>
concept BuiltIn = std::is_arithmetic_v<T> || StandardType<std::remove_cv_t<T>> ||
                  OneOf<std::remove_cv_t<T>, cereal::NameValuePair, cereal::SizeTag>;

} // namespace missive::detail::archive

// A cereal function may ask these whether to archive a field.
template <missive::detail::archive::BuiltIn T, class Format>
struct cereal::traits::is_output_serializable<T, missive::detail::archive::OutputArchive<Format>>
    : std::true_type {};

template <missive::detail::archive::BuiltIn T, class Format>
struct cereal::traits::is_input_serializable<T, missive::detail::archive::InputArchive<Format>>
    : std::true_type {};

// cereal's traits check load_minimal against the matching save_minimal.
template <class Format>
struct cereal::traits::detail::get_output_from_input<
    missive::detail::archive::InputArchive<Format>> {
    using type = missive::detail::archive::OutputArchive<Format>;
};

template <class Format>
struct cereal::traits::detail::get_input_from_output<
    missive::detail::archive::OutputArchive<Format>> {
    using type = missive::detail::archive::InputArchive<Format>;
};
