// What the current thread is in the middle of.
#pragma once

#include <cstdint>
#include <utility>

namespace missive::detail {

class Actor;
class Target;

struct Context {
    Actor* actor = nullptr; // the endpoint whose handler is running
    bool mayBlock = true;   // false inside the hooks, which run on threads that everyone needs
    std::uint8_t lateCallbacks = 0; // in the chain that led here, since the shutdown began
    std::uint32_t sends = 0;
    const Target* overdrawn = nullptr; // the last that was noted
};

// Visible, so that shared libraries built with hidden visibility all see the same one.
[[gnu::visibility("default")]] inline constinit thread_local Context currentContext{};

// Gives a variable another value until the end of the scope.
template <class T>
class Scoped {
public:
    Scoped(T& variable, T value) noexcept
        : variable_(variable), outer_(std::exchange(variable, value)) {}
    Scoped(const Scoped&) = delete;
    Scoped& operator=(const Scoped&) = delete;
    ~Scoped() { variable_ = outer_; }

private:
    T& variable_;
    T outer_;
};

} // namespace missive::detail
