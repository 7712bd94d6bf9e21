// Platform: what an env runs on. The default is a pool of its own around an io_context.
#pragma once

#include <cstdint>
#include <memory>

#include <missive/detail/base/function.hpp>
#include <missive/detail/base/sip_hash.hpp>
#include <missive/detail/base/system.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail {

class Driver;

struct Platform {
    std::shared_ptr<Driver> driver;
    IoExecutor executor; // runs one function at a time
    Action activate{};   // called before the executor is first used
    std::uint64_t envId = randomNumber() | 1U;
    SipKey nameKey{randomNumber(), randomNumber()};
};

// A seam; see src.hpp.
template <class = void>
Platform makePoolPlatform(const RpcEnvConfig& config);

struct OwnPool {
    // A template only so that the pool is compiled where an env is made.
    template <class = void>
    static Platform makePlatform(const RpcEnvConfig& config) {
        return makePoolPlatform(config);
    }
};

} // namespace missive::detail
