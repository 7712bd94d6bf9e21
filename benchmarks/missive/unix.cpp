// missive's asks over Unix domain sockets.
#include <missive/unix.hpp>

#include "remote.hpp"

namespace bench {
namespace {

auto makeUnixEnv(const Options& options) {
    return missive::BasicRpcEnv<missive::CerealSerializer, missive::UnixTransport>(
        configFor(options), missive::UnixTransport({.directory = options.directory}));
}

} // namespace

Workloads workloads() {
    return {{"ask", asking<makeUnixEnv>}};
}

} // namespace bench
