// FutureAwaiter: how a coroutine awaits a Future.
#pragma once

#include <coroutine>
#include <type_traits>
#include <utility>

#include <missive/api/task.hpp>
#include <missive/detail/typed/env_services.hpp>
#include <missive/detail/typed/promise_of.hpp>

namespace missive::detail {

template <class R, bool Throws>
class FutureAwaiter : public NativeAwaiter {
public:
    explicit FutureAwaiter(Ptr<Promise> promise) noexcept : promise_(std::move(promise)) {}
    FutureAwaiter(const FutureAwaiter&) = default;
    FutureAwaiter(FutureAwaiter&&) noexcept = default;
    FutureAwaiter& operator=(const FutureAwaiter&) = default;
    FutureAwaiter& operator=(FutureAwaiter&&) noexcept = default;
    ~FutureAwaiter() {
        if (isWaiting_) {
            promise_->hasLostAwaiter = true;
        }
    }

    bool await_ready() const noexcept {
        return promise_->isSettled() || promise_->failIfInherited();
    }

    template <class Frame>
    bool await_suspend(std::coroutine_handle<Frame> coroutine) {
        isWaiting_ = true;
        EnvServices& env = envOf(promise_->target());
        if constexpr (std::is_base_of_v<TaskFrame, Frame>) {
            TaskFrame& frame = coroutine.promise();
            return frame.leaveLoop([&] { return env.suspend(*promise_, frame.suspension()); });
        } else {
            return env.suspend(*promise_, {coroutine});
        }
    }

    std::conditional_t<Throws, R, Result<R>> await_resume() {
        isWaiting_ = false;
        if constexpr (Throws) {
            return takeResult<R>(*promise_).value();
        } else {
            return takeResult<R>(*promise_);
        }
    }

private:
    Ptr<Promise> promise_;
    bool isWaiting_ = false;
};

} // namespace missive::detail
