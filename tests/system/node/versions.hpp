// A server and a caller of either version of one protocol.
#pragma once

#include <iostream>
#include <string>

#include "ledger.hpp"
#include "support/versions.hpp"

namespace node {

namespace v1 = support::v1;
namespace v2 = support::v2;
using support::Rename;

inline void call(const missive::RpcEndpointRef<v1::Api>& worker) {
    worker.send(Rename{"ada"});
    std::cout << worker.askSync(v1::Launch{{4}, 42}).text << '\n';
}

inline void call(const missive::RpcEndpointRef<v2::Api>& worker) {
    const auto drained = worker.ask(v2::Drain{}).result();
    std::cout << "drain: " << (drained ? "ok" : errcName(drained.error().code())) << '\n';
    worker.send(Rename{"ada"});
    const v2::Receipt receipt = worker.askSync(v2::StartJob{{4, 7}, 42});
    std::cout << receipt.text << ", queue " << receipt.queue << '\n';
}

// Prints its URI.
inline void serveVersion(const std::string& version) {
    const missive::RpcEnv env({.port = 0});
    std::cout << (version == "1" ? env.setupEndpoint<v1::Worker>("worker").uri()
                                 : env.setupEndpoint<v2::Worker>("worker").uri())
              << '\n'
              << std::flush;
    awaitEndOfInput();
}

inline void callVersion(const std::string& version, const std::string& uri) {
    const missive::RpcEnv env;
    version == "1" ? call(env.setupEndpointRefByURI<v1::Api>(uri))
                   : call(env.setupEndpointRefByURI<v2::Api>(uri));
}

} // namespace node
