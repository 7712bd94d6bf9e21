// Future<R>: the outcome of an ask, a lookup or a delay, still to come.
//
// Take the outcome once, by get(), result(), then() or co_await. Copies are handles on the same
// outcome, and any of them may abort() it from any thread. Dropping a future aborts nothing.
#pragma once

#include <concepts>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

#include <missive/api/result.hpp>
#include <missive/api/task.hpp>
#include <missive/detail/typed/access.hpp>
#include <missive/detail/typed/callbacks.hpp>
#include <missive/detail/typed/future_awaiter.hpp>

namespace missive {

template <class R>
class Future {
public:
    using value_type = R;
    using Awaiter = detail::FutureAwaiter<R, true>;
    using ResultAwaiter = detail::FutureAwaiter<R, false>;

    Future() = default;

    bool isReady() const noexcept {
        return inside_ && (inside_->isSettled() || inside_->failIfInherited());
    }

    // Block until the outcome is there. get() throws the error.
    R get() const { return result().value(); }
    Result<R> result() const {
        claim();
        detail::envOf(inside_->target()).block(*inside_);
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
            detail::callBack(*actor, std::move(inside_), std::move(deliver));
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
    Awaiter operator co_await() const& { return Future(*this).operator co_await(); }
    Awaiter operator co_await() && {
        claim();
        return Awaiter(std::move(inside_));
    }
    ResultAwaiter asResult() const {
        claim();
        return ResultAwaiter(inside_);
    }

protected:
    explicit Future(detail::Ptr<detail::Promise> promise) noexcept : inside_(std::move(promise)) {}

private:
    friend detail::Access;

    void claim() const {
        if (!inside_ || inside_->isTaken) {
            throw std::logic_error("this Future is empty, or its outcome has been taken already");
        }
        inside_->isTaken = true;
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
