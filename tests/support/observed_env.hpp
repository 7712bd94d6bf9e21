// ObservedEnv: the default env, with its warnings and dead letters kept for the test.
#pragma once

#include <string_view>
#include <utility>

#include <missive/missive.hpp>

#include "support/actor.hpp"

namespace support {

struct ObservedEnv : Reports, missive::RpcEnv {
    explicit ObservedEnv(missive::RpcEnvConfig config = {},
                         missive::TcpTransport transport = missive::TcpTransport())
        : missive::RpcEnv(hookedInto(std::move(config)), std::move(transport)) {}

    ActorRef actor(Script script = {}) const { return spawn<Actor>(std::move(script)); }
    ActorRef actor(std::string_view name, Script script) const {
        return setupEndpoint<Actor>(name, std::move(script));
    }

    void finish() const {
        shutdown();
        awaitTermination();
    }
};

} // namespace support
