// MemberHookOf: the type of a pointer to a class's cereal member function, which tells the class
// that declares it. That function may be private, so it must be named by its friend cereal::access.
//
// cereal::access has nothing for that, but a specialisation of one of its functions has its rights,
// and so has a lambda in there. The lambda's type is passed out through the friend of a template.
#pragma once

#include <type_traits>

#include <cereal/cereal.hpp>

namespace missive::detail::archive {

template <class T, class Archive, cereal::specialization kind>
struct MemberHook {};

struct AccessKey {
    friend auto memberHookFinder(AccessKey);
};

template <class Finder>
struct ExportFinder {
    friend auto memberHookFinder(AccessKey /*key*/) { return Finder(); }
};

template <class... Lambdas>
struct Overloaded : Lambdas... {
    using Lambdas::operator()...;
};

} // namespace missive::detail::archive

// Never called.
template <>
inline missive::detail::archive::AccessKey*
cereal::access::construct<missive::detail::archive::AccessKey>() {
    namespace ours = missive::detail::archive;
    auto serialize = []<class T, class A>(ours::MemberHook<T, A, specialization::member_serialize>)
        -> decltype(&T::template CEREAL_SERIALIZE_FUNCTION_NAME<A>) { return {}; };
    auto save = []<class T, class A>(ours::MemberHook<T, A, specialization::member_load_save>)
        -> decltype(&T::template CEREAL_SAVE_FUNCTION_NAME<A>) { return {}; };
    auto saveMinimal =
        []<class T, class A>(ours::MemberHook<T, A, specialization::member_load_save_minimal>)
        -> decltype(&T::template CEREAL_SAVE_MINIMAL_FUNCTION_NAME<A>) { return {}; };
    using Finder = ours::Overloaded<decltype(serialize), decltype(save), decltype(saveMinimal)>;
    static_cast<void>(ours::ExportFinder<Finder>());
    return nullptr;
}

namespace missive::detail::archive {

// Invalid if that kind of function is no member, or is one of several overloads.
template <class T, class Archive, cereal::specialization kind>
using MemberHookOf =
    std::invoke_result_t<decltype(memberHookFinder(AccessKey())), MemberHook<T, Archive, kind>>;

} // namespace missive::detail::archive
