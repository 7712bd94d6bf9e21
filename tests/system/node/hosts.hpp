// A server and a client on hosts of their own, over TLS.
#pragma once

#include <cstddef>
#include <iostream>
#include <optional>
#include <string>

#include <missive/tls.hpp>

#include "ledger.hpp"

namespace node {

using TlsEnv = missive::BasicRpcEnv<missive::CerealSerializer, missive::TlsTransport>;

inline missive::TlsTransport withSecret(const std::string& secret) {
    return missive::TlsTransport({.secret = secret});
}

// Prints its URI. Its neighbour is in another env, which listens on loopback alone.
inline void serveHost(const std::string& secret, const std::string& host) {
    const TlsEnv local({.port = 0}, withSecret(secret));
    const TlsEnv env({.bindAddress = "0.0.0.0",
                      .advertiseAddress = host,
                      .port = 0,
                      .onLog = [](auto /*level*/, auto /*line*/) {}},
                     withSecret(secret));
    const auto neighbour = local.setupEndpoint<Ledger>("neighbour");
    std::cout << env.setupEndpoint<Ledger>("ledger", neighbour).uri() << '\n' << std::flush;
    awaitEndOfInput();
}

inline void printOutcome(const char* step, const missive::Future<std::string>& echo,
                         const std::string& expected) {
    const auto result = echo.result();
    require(!result || *result == expected, "an ask got a wrong reply");
    if (result) {
        std::cout << step << ": ok\n";
    } else {
        std::cout << step << ": " << result.error().code() << ": " << result.error().what() << '\n';
    }
}

// With a decoy, this host has an endpoint at the very URI of the server's neighbour.
inline void callHost(const std::string& secret, const std::string& uri, bool hasDecoy) {
    const TlsEnv env({}, withSecret(secret));
    const auto where = missive::RpcEndpointAddress::fromUrl(uri);
    const auto ledger = env.lazyEndpointRef<LedgerApi>(where.address.value(), where.name);
    const std::string large(std::size_t{4} << 20U, 'x');
    printOutcome("echo", ledger.ask<Echo>(large), large);
    printOutcome("call back", ledger.ask<Relay>(env.spawn<Ledger>(), "hi"), "hi");

    if (const auto neighbour = ledger.ask(AskForNeighbour{}).result()) {
        std::optional<TlsEnv> decoy;
        if (hasDecoy) {
            decoy.emplace(missive::RpcEnvConfig{.port = neighbour->address().port},
                          withSecret(secret));
            decoy->setupEndpoint<Ledger>(neighbour->name());
        }
        printOutcome("neighbour", neighbour->ask<Echo>("hi"), "hi");
    }
}

} // namespace node
