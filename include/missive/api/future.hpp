// Future<R>: the outcome of an ask, a lookup or a delay, still to come.
//
// Take the outcome once, by get(), result(), then() or co_await. Copies are handles on the same
// outcome, and any of them may abort() it from any thread. Dropping a future aborts nothing.
#pragma once

#include <concepts>
#include <coroutine>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include <missive/api/result.hpp>
#include <missive/api/task.hpp>
#include <missive/detail/dispatch/callback.hpp>

namespace missive {

namespace detail {

// The library's way to the insides of the public handles.
struct Access {
    template <class Handle, class... Args>
    static Handle make(Args&&... args) {
        return Handle(std::forward<Args>(args)...);
    }
    template <class Handle>
    static auto& inside(Handle& handle) noexcept {
        return handle.inside_;
    }
    template <class Handle>
    static Ptr<Promise> claim(Handle future) {
        future.claim();
        return std::move(future.inside_);
    }
};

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
        Dispatcher& dispatcher = promise_->target().dispatcher();
        if constexpr (std::is_base_of_v<TaskFrame, Frame>) {
            TaskFrame& frame = coroutine.promise();
            return frame.leaveLoop(
                [&] { return dispatcher.suspend(*promise_, frame.suspension()); });
        } else {
            return dispatcher.suspend(*promise_, {coroutine});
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

} // namespace detail

template <class R>
class Future {
public:
    using value_type = R;

    Future() = default;

    bool isReady() const noexcept {
        return inside_ && (inside_->isSettled() || inside_->failIfInherited());
    }

    // Block until the outcome is there. get() throws the error.
    R get() const { return result().value(); }
    Result<R> result() const {
        claim();
        inside_->target().dispatcher().block(*inside_);
        return detail::takeResult<R>(*inside_);
    }

    // Inside an endpoint the callback takes its turn like a handler; outside it runs on a worker.
    template <std::invocable<Result<R>> F>
    void then(F callback) const& {
        Future(*this).then(std::move(callback));
    }
    template <std::invocable<Result<R>> F>
    void then(F callback) && {
        claim();
        auto deliver = [callback = std::move(callback)](detail::Promise& promise) mutable {
            detail::invokeHandler(std::move(callback), detail::takeResult<R>(promise));
        };
        if (detail::Actor* const actor = detail::currentContext.actor) {
            detail::callBack(*actor, std::move(inside_), detail::IfCutShort::Run,
                             std::move(deliver));
        } else {
            detail::callBackOnWorker(std::move(inside_), std::move(deliver));
        }
    }

    // Ends the wait with Aborted, unless it has ended. A message already sent is not recalled.
    void abort() const noexcept {
        if (inside_) {
            inside_->giveUp({Errc::Aborted, "it was aborted"});
        }
    }

    // `co_await future` throws the error; `co_await future.asResult()` gives a Result.
    detail::FutureAwaiter<R, true> operator co_await() const& {
        return Future(*this).operator co_await();
    }
    detail::FutureAwaiter<R, true> operator co_await() && {
        claim();
        return detail::FutureAwaiter<R, true>(std::move(inside_));
    }
    detail::FutureAwaiter<R, false> asResult() const {
        claim();
        return detail::FutureAwaiter<R, false>(inside_);
    }

protected:
    explicit Future(detail::Ptr<detail::Promise> promise) noexcept : inside_(std::move(promise)) {}

private:
    friend detail::Access;

    void claim() const {
        if (!inside_ || inside_->isClaimed) {
            throw std::logic_error("this Future is empty, or its outcome has been taken already");
        }
        inside_->isClaimed = true;
    }

    detail::Ptr<detail::Promise> inside_;
};

// Waits for every future, and gives their outcomes in order. One failure does not hide the rest.
template <class R>
Task<std::vector<Result<R>>> whenAll(std::vector<Future<R>> futures) {
    std::vector<Result<R>> results;
    results.reserve(futures.size());
    for (const Future<R>& future : futures) {
        Result<R> result = co_await future.asResult();
        results.push_back(std::move(result));
    }
    co_return results;
}

namespace detail {

// g++ 12 destroys the members of an aggregate twice if it is a temporary in a co_await. So there,
// asking such a message gives this future, which can be awaited only once it has a name.
template <class R>
class UnsafeToAwait : public Future<R> {
public:
    using Future<R>::Future;

    auto operator co_await() const& { return Future<R>::operator co_await(); }
    auto operator co_await() && { return refuse().operator co_await(); }
    auto asResult() const& { return Future<R>::asResult(); }
    auto asResult() && { return refuse().asResult(); }

private:
    Future<R> refuse() {
        static_assert(sizeof(R*) == 0,
                      "missive: g++ 12 would free this message twice; write co_await "
                      "ref.ask<Message>(fields...), or give the future a name first.");
        return *this;
    }
};

} // namespace detail
} // namespace missive
