// AnyRef: the base of every ref. It says which endpoint that is, whatever its protocol.
//
// Threads: any, and a ref may outlive its env.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <utility>

#include <missive/detail/base/generated_name.hpp>
#include <missive/detail/typed/access.hpp>

namespace missive {

class AnyRef {
public:
    explicit operator bool() const noexcept { return static_cast<bool>(inside_); }

    // Empty for an endpoint made by spawn().
    std::string name() const {
        std::string name = identity().name;
        return name.starts_with(detail::unnamedPrefix) ? std::string() : name;
    }
    // Throws InvalidAddress if the owner is in client mode.
    RpcAddress address() const {
        const detail::Identity where = identity();
        if (!where.owner.address) {
            throw RpcError(Errc::InvalidAddress, where.uri() + " has no address: nothing listens");
        }
        return *where.owner.address;
    }
    std::string uri() const { return inside_ ? identity().uri() : std::string(); }

    // The env last reached through this ref. Its id is 0 before the first connection.
    Peer peer() const { return inside_ ? inside_->peer() : Peer(); }

    // Equal when name and address are; without a usable address, name and owner.
    friend std::strong_ordering operator<=>(const AnyRef& left, const AnyRef& right) {
        return left.inside_ == right.inside_ ? std::strong_ordering::equal
                                             : left.key() <=> right.key();
    }
    friend bool operator==(const AnyRef& left, const AnyRef& right) {
        return (left <=> right) == 0;
    }

    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                        const AnyRef& ref) {
        return out << (ref ? ref.uri() : std::string("(empty ref)"));
    }

    std::size_t hash() const { return std::hash<std::string>{}(identity().name); }

protected:
    AnyRef() = default;
    explicit AnyRef(detail::Ptr<detail::Target> target) noexcept : inside_(std::move(target)) {}

    detail::Target& target() const {
        if (!inside_) [[unlikely]] {
            throw RpcError(Errc::InvalidAddress, "this RpcEndpointRef is empty");
        }
        return *inside_;
    }

private:
    friend detail::Access;

    struct Key {
        std::string name;
        RpcAddress address;
        std::uint64_t owner = 0;
        std::strong_ordering operator<=>(const Key&) const = default;
    };

    detail::Identity identity() const { return inside_ ? inside_->identity() : detail::Identity(); }

    Key key() const {
        detail::Identity where = identity();
        return where.hasUsableAddress() ? Key{std::move(where.name), *where.owner.address}
                                        : Key{std::move(where.name), {}, where.owner.id};
    }

    detail::Ptr<detail::Target> inside_;
};

} // namespace missive
