// Identity: where an endpoint lives, as a ref carries it.
#pragma once

#include <string>

#include <missive/api/peer.hpp>

namespace missive::detail {

struct Identity {
    Retrying<Peer> owner;
    Text name;
    bool isDialable = true; // false once a loopback address has left its host

    bool hasUsableAddress() const noexcept { return owner.address && isDialable; }
    Text uri() const { return callCold(urlOf, owner.address, name); }
};

} // namespace missive::detail
