// A shared library with hidden visibility: it has its own copy of missive's inline functions and
// statics, and exports only the functions declared here.
#pragma once

#include <missive/missive.hpp>

#include <memory>
#include <string>

namespace plugin {

struct Double {
    static constexpr auto wireName = "plugin.Double";
    using Reply = int;
    int value = 0;
    void serialize(auto& ar) { ar(value); }
};
using DoublerApi = missive::Protocol<Double>;
using DoublerRef = missive::RpcEndpointRef<DoublerApi>;

// Has the plugin's endpoint ask `doubler`, and answer with what it hears.
struct Forward {
    static constexpr auto wireName = "plugin.Forward";
    using Reply = int;
    DoublerRef doubler;
    int value = 0;
    void serialize(auto& ar) { ar(doubler, value); }
};
using Api = missive::Protocol<Double, Forward>;

[[gnu::visibility("default")]] std::unique_ptr<missive::RpcEnv> makeServer();
[[gnu::visibility("default")]] missive::RpcEndpointRef<Api> setUp(missive::RpcEnv& env,
                                                                  const std::string& name);
[[gnu::visibility("default")]] DoublerRef lookUp(missive::RpcEnv& env, const std::string& uri);
[[gnu::visibility("default")]] int askToDouble(const DoublerRef& doubler, int value);

} // namespace plugin
