// Resumption: the callback of a coroutine that waits for a promise without holding the mailbox.
#pragma once

#include <utility>

#include <missive/detail/dispatch/callback.hpp>
#include <missive/detail/dispatch/suspension.hpp>

namespace missive::detail {

class Resumption final : public Callback {
public:
    Resumption(Actor& owner, Promise& promise, const Suspension& suspension) noexcept
        : Callback(owner, Ptr(&promise), IfCutShort::Resume), suspension_(suspension) {}

private:
    void call() override {
        const Suspension due = std::exchange(suspension_, {});
        if (!promise().hasLostAwaiter) {
            due.coroutine.resume();
        }
    }
    void dropFunction() noexcept override { std::exchange(suspension_, {}).destroyHandler(); }

    Suspension suspension_;
};

} // namespace missive::detail
