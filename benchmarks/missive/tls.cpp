// missive's asks over TLS. After the handshake a shared secret costs what certificates do.
#include <missive/tls.hpp>

#include "remote.hpp"

namespace bench {
namespace {

auto makeTlsEnv(const Options& options) {
    return missive::BasicRpcEnv<missive::CerealSerializer, missive::TlsTransport>(
        configFor(options),
        missive::TlsTransport({.secret = "public, and only good for benchmarks of missive"}));
}

} // namespace

Workloads workloads() {
    return {{"ask", asking<makeTlsEnv>}};
}

} // namespace bench
