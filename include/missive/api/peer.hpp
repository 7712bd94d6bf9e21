// Peer: one life of one env.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>

#include <missive/api/address.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/text.hpp>

namespace missive {

// A peer is its id: two with the same id are equal, however their addresses are spelled.
struct Peer {
    std::uint64_t id = 0;                // random, new at each start; 0 while unknown
    std::optional<RpcAddress> address{}; // where it says it listens; none in client mode

    [[gnu::noinline]] std::string toString() const {
        return detail::retrying([this] {
            std::string text;
            detail::appendHex(text, id, 16);
            return address ? detail::join({text, " at ", address->hostPort()}) : text;
        });
    }

    bool operator==(const Peer& other) const noexcept { return id == other.id; }
    std::strong_ordering operator<=>(const Peer& other) const noexcept { return id <=> other.id; }

    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                        const Peer& peer) {
        return out << peer.toString();
    }
};

} // namespace missive

template <>
struct std::hash<missive::Peer> {
    std::size_t operator()(const missive::Peer& peer) const noexcept {
        return std::hash<std::uint64_t>{}(peer.id);
    }
};
