// Identity: where an endpoint lives, as a ref carries it.
#pragma once

#include <string>

#include <missive/api/peer.hpp>

namespace missive::detail {

struct Identity {
    Peer owner;
    std::string name;
    bool isDialable = true; // false once a loopback address has left its host

    bool hasUsableAddress() const noexcept { return owner.address && isDialable; }
    std::string uri() const {
        return retrying([this] { return RpcEndpointAddress{owner.address, name}.toUrl(); });
    }
};

} // namespace missive::detail
