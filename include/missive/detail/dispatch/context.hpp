// What the current thread is in the middle of.
#pragma once

#include <cstdint>

#include <missive/detail/base/scoped.hpp>

namespace missive::detail {

class Actor;
class Target;

struct Context {
    Actor* actor = nullptr; // the endpoint whose handler is running
    bool mayBlock = true;   // false inside the hooks, which run on threads that everyone needs
    bool servesForeignAwait = false; // another library's awaitable may depend on the running code
    std::uint8_t lateCallbacks = 0;  // in the chain that led here, since the shutdown began
    std::uint32_t sends = 0;
    const Target* overdrawn = nullptr; // the last that was noted
};

// Visible, so that shared libraries built with hidden visibility all see the same one.
[[gnu::visibility("default")]] inline constinit thread_local Context currentContext{};

} // namespace missive::detail
