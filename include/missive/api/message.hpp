// What makes a type a message: an optional Reply, and a wire name if it leaves the process.
//
// Use these concepts only where the message is complete: on a type that is merely declared they
// are false, and stay so.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <typeinfo>

namespace missive {

// Specialise this with `wireName` and `Reply` for a type that you cannot edit.
template <class M>
struct MessageTraits {
    using Unspecialised = void;
};

namespace detail {
template <class M>
using TraitsOf =
    std::conditional_t<requires { typename MessageTraits<M>::Unspecialised; }, M, MessageTraits<M>>;
} // namespace detail

// A message that is asked rather than sent.
template <class M>
concept Request = requires { typename detail::TraitsOf<M>::Reply; };

template <Request M>
using ReplyOf = typename detail::TraitsOf<M>::Reply;

// A message that may leave the process.
template <class M>
concept WireMessage = requires {
    { detail::TraitsOf<M>::wireName } -> std::convertible_to<std::string_view>;
};

namespace detail {

// 64-bit FNV-1a.
constexpr std::uint64_t wireIdOf(std::string_view wireName) noexcept {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char letter : wireName) {
        hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
    }
    return hash;
}

// The compiler's spelling serves for error texts alone: compilers disagree on it.
template <class M>
constexpr auto nameOf() noexcept {
    if constexpr (WireMessage<M>) {
        return std::string_view(TraitsOf<M>::wireName);
    } else {
        const std::string_view signature = __PRETTY_FUNCTION__;
        const std::size_t start = signature.find("M = ") + 4;
        return signature.substr(start, signature.size() - 1 - start);
    }
}

struct MessageType {
    std::string_view name;
    std::uint64_t wireId;
    const std::type_info* info;
};

template <class M>
inline constexpr MessageType messageType{nameOf<M>(), wireIdOf(nameOf<M>()), &typeid(M)};

// libc++ takes the hidden copies of one type in two libraries for different types. Their names
// say otherwise, except in unnamed namespaces, which are all spelled alike.
inline bool isSameType(const std::type_info& left, const std::type_info& right) noexcept {
    const std::string_view name = left.name();
    return left == right || (name == right.name() && name.find("_GLOBAL__N") == name.npos);
}

// Finds a message in a table with a `type` column. `hint` is its place in the sender's protocol,
// which is usually the table's too. Each shared library may have its own copy of a MessageType.
template <class Row>
const Row* findRow(std::span<const Row> table, const MessageType& type, std::size_t hint) noexcept {
    if (hint < table.size() && table[hint].type == &type) [[likely]] {
        return &table[hint];
    }
    for (const Row& row : table) {
        if (row.type->wireId == type.wireId && isSameType(*row.type->info, *type.info)) {
            return &row;
        }
    }
    return nullptr;
}

} // namespace detail
} // namespace missive
