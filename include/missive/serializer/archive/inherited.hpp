// Finding a class that adds fields to its base, yet inherits the base's cereal function. The added
// fields would arrive in a local message, and be lost in a remote one.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

#include <cereal/cereal.hpp>

#include <missive/serializer/archive/hooks.hpp>
#include <missive/serializer/archive/member_hooks.hpp>

namespace missive::detail::archive {

// T with more bytes after its data: as a base if it can be one, and otherwise as a member.
template <class T, std::size_t extra, bool asMember>
struct Extended : T {
    char more[extra + 1];
};
template <class T, std::size_t extra>
struct Extended<T, extra, true> {
    [[no_unique_address]] T object;
    char more[extra + 1];
};

// Sizes alone would miss a field that lies in the padding at the end of the base.
template <class T, class Base>
consteval bool addsData() {
    if constexpr (std::same_as<T, Base> || sizeof(T) > sizeof(Base)) {
        return sizeof(T) > sizeof(Base);
    } else {
        return []<std::size_t... extra>(std::index_sequence<extra...>) {
            constexpr bool asMember = std::is_final_v<T>;
            return ((sizeof(Extended<T, extra, asMember>) >
                     sizeof(Extended < Base, extra, asMember && !std::is_abstract_v < Base >>)) ||
                    ...);
        }(std::make_index_sequence<alignof(T)>());
    }
}

template <class Base, class T>
concept AllOf = std::is_class_v<Base> && std::is_convertible_v<T*, Base*> &&
                !addsData<T, std::remove_const_t<Base>>();

// Whether a function of Base sees all of T. A template that is given the derived class can.
template <class T, class Base>
inline constexpr bool seesAllOf = !addsData<T, Base>();
template <class T, template <class...> class Of, class... Arguments>
inline constexpr bool seesAllOf<T, Of<Arguments...>> =
    !addsData<T, Of<Arguments...>>() || (AllOf<Arguments, T> || ...);

template <class T, template <class, auto, auto...> class Of, class Argument, auto... values>
inline constexpr bool seesAllOf<T, Of<Argument, values...>> =
    !addsData<T, Of<Argument, values...>>() || AllOf<Argument, T>;

template <class T, class MemberPointer>
inline constexpr bool isOfPartialBase = false;
template <class T, class Function, class Owner>
inline constexpr bool isOfPartialBase<T, Function Owner::*> = !seesAllOf<T, Owner>;

template <class T, class Archive>
concept InheritsPartialMember =
    isOfPartialBase<T, MemberHookOf<T, Archive, hookOf<T, Archive>.kind>>;

namespace base_probe {

// These match any object exactly, so they beat a function that takes one of its bases.
struct Probe {};
Probe CEREAL_SERIALIZE_FUNCTION_NAME(auto&, auto&, ...);
Probe CEREAL_SAVE_FUNCTION_NAME(auto&, const auto&, ...);
Probe CEREAL_SAVE_MINIMAL_FUNCTION_NAME(const auto&, const auto&, ...);

using enum cereal::specialization;
template <cereal::specialization kind>
    requires(kind == non_member_serialize)
auto call(auto& ar, auto& value, auto... version)
    -> decltype(CEREAL_SERIALIZE_FUNCTION_NAME(ar, value, version...));
template <cereal::specialization kind>
    requires(kind == non_member_load_save)
auto call(auto& ar, const auto& value, auto... version)
    -> decltype(CEREAL_SAVE_FUNCTION_NAME(ar, value, version...));
template <cereal::specialization kind>
    requires(kind == non_member_load_save_minimal)
auto call(const auto& ar, const auto& value, auto... version)
    -> decltype(CEREAL_SAVE_MINIMAL_FUNCTION_NAME(ar, value, version...));

// Whether the non-member function of T takes one of its bases, rather than T itself.
template <class T, class Archive>
consteval bool takesABase() {
    constexpr auto kind = hookOf<T, Archive>.kind;
    if constexpr (hookOf<T, Archive>.isVersioned) {
        // The probe matches the object better, and a base's function the version. So the sign of a
        // base's function is that the call is ambiguous.
        return !requires(Archive& ar, T& value) { base_probe::call<kind>(ar, value, 0U); };
    } else {
        return requires(Archive& ar, T& value) {
            { base_probe::call<kind>(ar, value) } -> std::same_as<Probe>;
        };
    }
}

} // namespace base_probe

// Converts to those bases of T that see all of it, or else to those that do not.
template <class T, bool seesAll>
struct ToBase {
    template <class Base, class Plain = std::remove_const_t<Base>>
        requires(std::is_base_of_v<Plain, T> && !std::same_as<Plain, T> &&
                 seesAllOf<T, Plain> == seesAll)
    operator Base&() const;
};

template <template <class...> class Of, class... Arguments>
Of<Arguments...> templateAmongBases(const Of<Arguments...>*);

// ToBase cannot find the base of a function such as `save(ar, const std::vector<X>&)`, because X is
// not deduced through a conversion. That base is looked for in two other ways: as the first part of
// an aggregate, and as the class template that T derives from.
template <class T>
concept ExtendsItsBase = (std::is_aggregate_v<T> && requires { T(ToBase<T, false>()); }) ||
                         !seesAllOf<T, decltype(archive::templateAmongBases(std::declval<T*>()))>;

template <class T, class Archive>
consteval bool inheritsPartialHook() {
    using enum cereal::specialization;
    constexpr auto kind = hookOf<T, Archive>.kind;
    if constexpr (kind == member_serialize || kind == member_load_save ||
                  kind == member_load_save_minimal) {
        return InheritsPartialMember<T, Archive>;
    } else if constexpr (base_probe::takesABase<T, Archive>()) {
        return hookOf<ToBase<T, true>, Archive>.candidates == 0 &&
               (hookOf<ToBase<T, false>, Archive>.candidates > 0 || ExtendsItsBase<T>);
    }
    return false;
}

// Ask this of the archive that saves. A type's functions for loading come from the same class.
template <class T, class Archive>
concept InheritsPartialHook =
    std::is_class_v<T> && hookOf<T, Archive>.candidates == 1 && inheritsPartialHook<T, Archive>();

} // namespace missive::detail::archive
