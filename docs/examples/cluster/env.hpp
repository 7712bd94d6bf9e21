// The env of every role. It speaks TLS if it is given a secret, and plain TCP if not.
#pragma once

#include <optional>

#include <missive/tls.hpp>

namespace cluster {

struct TlsOrTcp {
    std::optional<missive::TlsTransport> tls;
    missive::TcpTransport tcp;

    auto listen(const auto&... where) { return tls ? tls->listen(where...) : tcp.listen(where...); }
    auto dial(const auto&... where) { return tls ? tls->dial(where...) : tcp.dial(where...); }
};

using Env = missive::BasicRpcEnv<missive::CerealSerializer, TlsOrTcp>;

} // namespace cluster
