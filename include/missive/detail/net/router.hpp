// Router: what refs, lookups and watches ask of the network.
//
// Threads: any.
#pragma once

#include <string_view>

#include <missive/detail/base/function.hpp>
#include <missive/detail/net/outbox.hpp>

namespace missive::detail {

class Router : public Counted {
public:
    virtual Runtime& runtime() const noexcept = 0;

    virtual bool isConnectedTo(const Peer& peer) const = 0;

    // The outbox for an endpoint's owner, dialling if need be. The error has the bare cause.
    virtual Result<Ptr<Outbox>> route(const Identity& endpoint) = 0;

    // A dial may turn out to lead to a peer that is connected already, and its sends then join that
    // connection. This calls `next` after the dials that may yet bring `peer` sends for `name`.
    virtual void afterDials(const Peer& peer, std::string_view name, Action next) = 0;
};

} // namespace missive::detail
