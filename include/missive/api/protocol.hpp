// Protocol: the list of messages that an endpoint accepts.
//
// Nothing here looks inside a message, so they may be merely declared.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace missive {

template <class... Messages>
struct Protocol {
    static constexpr std::size_t size = sizeof...(Messages);

    template <class M>
    static constexpr bool contains = (std::is_same_v<M, Messages> || ...);

    template <class Wider>
    static constexpr bool isPartOf = (Wider::template contains<Messages> && ...);

    template <class M>
    static constexpr std::uint16_t indexOf = [] {
        const std::array<bool, size + 1> matches{std::is_same_v<M, Messages>..., true};
        std::uint16_t index = 0;
        while (!matches[index]) {
            ++index;
        }
        return index;
    }();
};

namespace detail {
template <class P>
inline constexpr bool isProtocol = false;
template <class... Messages>
inline constexpr bool isProtocol<Protocol<Messages...>> = true;
} // namespace detail

template <class P>
concept AnyProtocol = detail::isProtocol<P>;

} // namespace missive
