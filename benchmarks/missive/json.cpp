// missive's asks as JSON.
#include <missive/json.hpp>

#include "remote.hpp"

namespace bench {
namespace {

auto makeJsonEnv(const Options& options) {
    return missive::BasicRpcEnv<missive::JsonSerializer, missive::TcpTransport>(configFor(options));
}

} // namespace

Workloads workloads() {
    return {{"ask", asking<makeJsonEnv>}};
}

} // namespace bench
