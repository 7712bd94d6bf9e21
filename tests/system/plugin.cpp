// The far side of shared_library_test.cpp.
#include "system/plugin.hpp"

#include <chrono>

namespace plugin {
namespace {

struct Endpoint : missive::RpcEndpoint<Api> {
    int receive(Double message) { return 2 * message.value; }
    int receive(const Forward& message) { return askToDouble(message.doubler, message.value); }
};

} // namespace

std::unique_ptr<missive::RpcEnv> makeServer() {
    return std::make_unique<missive::RpcEnv>(missive::RpcEnvConfig{.name = "plugin", .port = 0});
}

missive::RpcEndpointRef<Api> setUp(missive::RpcEnv& env, const std::string& name) {
    return env.setupEndpoint<Endpoint>(name);
}

DoublerRef lookUp(missive::RpcEnv& env, const std::string& uri) {
    return env.setupEndpointRefByURI<DoublerApi>(uri);
}

int askToDouble(const DoublerRef& doubler, int value) {
    return doubler.askSync(Double{value}, std::chrono::seconds(20));
}

} // namespace plugin
