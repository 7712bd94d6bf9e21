// Finding and calling a type's own cereal functions: serialize, save and load, or their minimal
// forms; members or not; with a version or without. The rules are cereal's, and so are the traits.
#pragma once

#include <cstdint>
#include <type_traits>
#include <typeinfo>

#include <cereal/cereal.hpp>

#include <missive/detail/base/fields.hpp>

namespace missive::detail::archive {

struct Hook {
    cereal::specialization kind{};
    bool isVersioned = false;
    int candidates = 0; // usable only when exactly one

    constexpr bool isMinimal() const noexcept {
        return kind == cereal::specialization::member_load_save_minimal ||
               kind == cereal::specialization::non_member_load_save_minimal;
    }
};

// Counts a kind of function that T has, unless cereal::specialize has picked another kind.
template <class T, class Archive, cereal::specialization kind, template <class, class> class Plain,
          template <class, class> class Versioned>
consteval void consider(Hook& hook) {
    if constexpr (!cereal::traits::is_specialized<T, Archive>::value ||
                  !std::is_base_of_v<std::false_type, cereal::specialize<Archive, T, kind>>) {
        constexpr bool isVersioned = Versioned<T, Archive>::value;
        if (const int found = int{Plain<T, Archive>::value} + int{isVersioned}; found > 0) {
            hook = {kind, isVersioned, hook.candidates + found};
        }
    }
}

template <class T, class A>
consteval Hook findHook() {
    using enum cereal::specialization;
    using namespace cereal::traits;
    Hook hook;
    consider<T, A, member_serialize, has_member_serialize, has_member_versioned_serialize>(hook);
    consider<T, A, non_member_serialize, has_non_member_serialize,
             has_non_member_versioned_serialize>(hook);
    if constexpr (A::is_saving::value) {
        consider<T, A, member_load_save, has_member_save, has_member_versioned_save>(hook);
        consider<T, A, non_member_load_save, has_non_member_save, has_non_member_versioned_save>(
            hook);
        consider<T, A, member_load_save_minimal, has_member_save_minimal,
                 has_member_versioned_save_minimal>(hook);
        consider<T, A, non_member_load_save_minimal, has_non_member_save_minimal,
                 has_non_member_versioned_save_minimal>(hook);
    } else {
        consider<T, A, member_load_save, has_member_load, has_member_versioned_load>(hook);
        consider<T, A, non_member_load_save, has_non_member_load, has_non_member_versioned_load>(
            hook);
        consider<T, A, member_load_save_minimal, has_member_load_minimal,
                 has_member_versioned_load_minimal>(hook);
        consider<T, A, non_member_load_save_minimal, has_non_member_load_minimal,
                 has_non_member_versioned_load_minimal>(hook);
    }
    return hook;
}

template <class T, class Archive>
inline constexpr Hook hookOf = findHook<T, Archive>();

// Where CEREAL_CLASS_VERSION records versions. Naming it here has it constructed before any global
// of the user's, and so destroyed after an env that still sends while the program exits.
using VersionTable = cereal::detail::StaticObject<cereal::detail::Versions>;
inline const auto& versionTable = VersionTable::getInstance();

// cereal's own archives add the types that they do not find, which races. This only looks.
inline std::uint32_t registeredVersionOf(const std::type_info& type) {
    [[maybe_unused]] const auto lock = VersionTable::lock();
    const auto& versions = VersionTable::getInstance().mapping;
    const auto found = versions.find(type.hash_code());
    return found != versions.end() ? found->second : 0;
}

template <class T, class Archive>
std::uint32_t versionOf() {
    if constexpr (hookOf<T, Archive>.isVersioned) {
        if (const std::uint32_t declared = cereal::detail::Version<T>::version; declared != 0) {
            return declared;
        }
        // The macro may stand in another source file.
        static const std::uint32_t registered = registeredVersionOf(typeid(T));
        return registered;
    } else {
        return 0;
    }
}

// Has `value` save or load itself. A minimal save returns its result; a minimal load is given it as
// the first of `rest`. The version comes last, for the functions that take one.
template <class Archive, class T, class... Rest>
auto callHook(Archive& ar, T& value, const Rest&... rest) {
    using enum cereal::specialization;
    using cereal::access;
    using Plain = std::remove_const_t<T>;
    constexpr auto kind = hookOf<Plain, Archive>.kind;
    if constexpr (kind == member_serialize) {
        access::member_serialize(ar, const_cast<Plain&>(value), rest...);
    } else if constexpr (kind == non_member_serialize) {
        CEREAL_SERIALIZE_FUNCTION_NAME(ar, const_cast<Plain&>(value), rest...);
    } else if constexpr (Archive::is_saving::value) {
        if constexpr (kind == member_load_save) {
            access::member_save(ar, value, rest...);
        } else if constexpr (kind == non_member_load_save) {
            CEREAL_SAVE_FUNCTION_NAME(ar, value, rest...);
        } else if constexpr (kind == member_load_save_minimal) {
            return access::member_save_minimal(ar, value, rest...);
        } else {
            return CEREAL_SAVE_MINIMAL_FUNCTION_NAME(ar, value, rest...);
        }
    } else if constexpr (kind == member_load_save) {
        access::member_load(ar, value, rest...);
    } else if constexpr (kind == non_member_load_save) {
        CEREAL_LOAD_FUNCTION_NAME(ar, value, rest...);
    } else if constexpr (kind == member_load_save_minimal) {
        access::member_load_minimal(ar, value, rest...);
    } else {
        CEREAL_LOAD_MINIMAL_FUNCTION_NAME(ar, value, rest...);
    }
}

// callHook, with the version if the function takes one. A type that has no function is an
// aggregate, which is archived field by field, or else it is empty.
template <class Archive, class T, class... Minimal>
auto runHook(Archive& ar, T& value, std::uint32_t version, const Minimal&... minimal) {
    using Plain = std::remove_const_t<T>;
    constexpr Hook hook = hookOf<Plain, Archive>;
    if constexpr (hook.isVersioned) {
        return archive::callHook(ar, value, minimal..., version);
    } else if constexpr (hook.candidates == 1) {
        return archive::callHook(ar, value, minimal...);
    } else if constexpr (!std::is_empty_v<T>) {
        detail::withFields(const_cast<Plain&>(value), [&ar](auto&... fields) { ar(fields...); });
    }
}

namespace prologue_probe {

// These tie with cereal's, which do nothing, so a call compiles only if a user's beats both.
template <class Archive, class T>
void prologue(Archive&, const T&);
template <class Archive, class T>
void epilogue(Archive&, const T&);

template <class T, class Archive>
concept HasPrologue = requires(Archive& ar, T& value) { prologue(ar, value); };
template <class T, class Archive>
concept HasEpilogue = requires(Archive& ar, T& value) { epilogue(ar, value); };

} // namespace prologue_probe

template <class T, class Archive>
concept HasPrologueOrEpilogue =
    prologue_probe::HasPrologue<T, Archive> || prologue_probe::HasEpilogue<T, Archive>;

// One that takes `T&` alone runs for every load, but not when a const value is saved.
template <class T, class Archive>
concept SkipsPrologueOrEpilogueIfConst =
    (prologue_probe::HasPrologue<T, Archive> && !prologue_probe::HasPrologue<const T, Archive>) ||
    (prologue_probe::HasEpilogue<T, Archive> && !prologue_probe::HasEpilogue<const T, Archive>);

// In a container, cereal copies numbers in bulk but passes enums to these one by one.
template <class T, class Archive>
concept EnumWithPrologueOrEpilogue = std::is_enum_v<T> && HasPrologueOrEpilogue<T, Archive>;

// Calls `archive` between the prologue and the epilogue of `value`. As in cereal, whether the value
// is const decides between their overloads.
void betweenPrologueAndEpilogue(auto& ar, auto& value, const auto& archive) {
    prologue(ar, value);
    archive();
    epilogue(ar, value);
}

namespace enum_probe {

// Ties with cereal's save_minimal for all enums, so a call compiles only if a user's beats both.
template <class Archive, class T>
void CEREAL_SAVE_MINIMAL_FUNCTION_NAME(const Archive&, const T&);

template <class T, class Archive>
concept HasOwnHook =
    cereal::traits::is_specialized<T, Archive>::value ||
    requires(const Archive& ar, const T& value) { CEREAL_SAVE_MINIMAL_FUNCTION_NAME(ar, value); };

} // namespace enum_probe

} // namespace missive::detail::archive
