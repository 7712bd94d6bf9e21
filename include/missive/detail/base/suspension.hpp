// Suspension: a coroutine that is about to wait, and the handler that it is part of.
#pragma once

#include <coroutine>

namespace missive::detail {

class Actor;

// A handler, hook or callback of an endpoint that is a coroutine.
struct CoroutineHandler {
    std::coroutine_handle<> root; // its outermost frame, which owns the others
    Actor* actor = nullptr;
    bool holdsMailbox = false;
};

struct Suspension {
    std::coroutine_handle<> coroutine;
    const CoroutineHandler* handler = nullptr; // null if another library owns the coroutine

    bool holdsMailbox() const noexcept { return handler != nullptr && handler->holdsMailbox; }

    // Ends the handler without resuming it. Only destructors run.
    void destroyHandler() const noexcept {
        if (handler != nullptr) {
            const std::coroutine_handle<> root = handler->root;
            root.destroy();
        }
    }
};

} // namespace missive::detail
