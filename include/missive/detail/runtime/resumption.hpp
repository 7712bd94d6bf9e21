// Resumption: the callback that resumes a coroutine. That of a handler which holds the mailbox
// pauses the cell meanwhile, and is the signal that resumes it.
#pragma once

#include <utility>

#include <missive/detail/base/suspension.hpp>
#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

class Resumption final : public Callback {
public:
    Resumption(Cell& owner, Promise& promise, const Suspension& suspension) noexcept
        : Callback(Kind::Resumption, currentContext.source, owner, Ptr(&promise)),
          suspension_(suspension), paused_(suspension.holdsMailbox() ? &owner : nullptr) {
        if (paused_ != nullptr) {
            isSignal = true;
            paused_->pause();
        }
    }

private:
    void call() override {
        const Suspension due = take();
        if (!promise().hasLostAwaiter) {
            due.coroutine.resume();
        }
    }
    void dropFunction() noexcept override { take().destroyHandler(); }

    Suspension take() noexcept {
        if (Cell* const cell = std::exchange(paused_, nullptr)) {
            cell->resume();
        }
        return std::exchange(suspension_, {});
    }

    Suspension suspension_;
    Cell* paused_;
};

} // namespace missive::detail
