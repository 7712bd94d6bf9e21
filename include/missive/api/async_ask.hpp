// Asks and futures as Asio operations, for any completion token.
//
// The signature is void(std::exception_ptr, R), or void(std::exception_ptr) for a void reply; the
// exception is an RpcError. The handler runs on its own executor, and never inside the call that
// starts the operation; a plain callback runs where then() would. Terminal or partial cancellation
// through its slot aborts the ask.
#pragma once

#include <concepts>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>

#include <asio/associated_cancellation_slot.hpp>
#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/execution.hpp>
#include <asio/post.hpp>
#include <asio/system_executor.hpp>

#include <missive/api/ref.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/env/asio_operation.hpp>
#include <missive/detail/env/context_shutdown.hpp>

namespace missive {

namespace detail {

template <class R>
struct CompletionOf : std::type_identity<void(std::exception_ptr, R)> {};
template <>
struct CompletionOf<void> : std::type_identity<void(std::exception_ptr)> {};

// Whoever settles the promise posts the handler, unless the context has destroyed it by then.
inline void completeOnContext(asio::execution_context& context, Promise& promise,
                              AsioOperation::Owner operation) {
    struct Pending {
        std::mutex mutex; // held while posting, which keeps the context from going
        AsioOperation::Owner operation;
    };
    const auto pending = retrying([] { return std::make_shared<Pending>(); });
    pending->operation = std::move(operation);
    const auto abandon = [pending] {
        std::unique_lock guard(pending->mutex);
        const AsioOperation::Owner abandoned = std::move(pending->operation);
        guard.unlock();
    };
    OnContextShutdown hook = retrying([&] { return OnContextShutdown(context, abandon); });
    promise.whenSettled([pending, hook = std::move(hook)](Promise& settled) {
        const std::lock_guard guard(pending->mutex);
        if (pending->operation) {
            AsioOperation::complete(std::move(pending->operation), settled);
        }
    });
}

inline auto completing(AsioOperation::Owner operation) {
    return [operation = std::move(operation)](Promise& settled) mutable {
        AsioOperation::complete(std::move(operation), settled);
    };
}

// An env that has ended has no workers, and calls back at once. Asio's own threads then stand in.
inline void completeOnWorker(const Ptr<Promise>& promise, AsioOperation::Owner operation) {
    static constinit thread_local bool isInitiating = false;
    const Scoped initiation(isInitiating, true);
    callBackOnWorker(promise, [operation = std::move(operation),
                               late = currentContext.lateCallbacks](Promise& settled) mutable {
        if (!isInitiating) {
            AsioOperation::complete(std::move(operation), settled);
            return;
        }
        asio::post(asio::system_executor(),
                   [promise = Ptr(&settled), late, operation = std::move(operation)]() mutable {
                       const Scoped chain(currentContext.lateCallbacks, late);
                       callBackOnWorker(std::move(promise), completing(std::move(operation)));
                   });
    });
}

// Whether the executor has no place of its own to run a handler.
template <class Executor>
bool runsInPlace([[maybe_unused]] const Executor& executor) {
    if constexpr (std::is_same_v<Executor, NoExecutor>) {
        return true;
    } else if constexpr (std::convertible_to<NoExecutor, Executor>) {
        return executor == Executor(NoExecutor()); // the handler's type is erased
    } else if constexpr (asio::can_query<const Executor&, asio::execution::blocking_t>::value) {
        return asio::query(executor, asio::execution::blocking) == asio::execution::blocking.always;
    } else {
        return false;
    }
}

// Total cancellation promises that nothing has happened, and a message cannot be taken back.
inline bool isCancelledBy(asio::cancellation_type kinds, const Promise& promise) noexcept {
    using Kind = asio::cancellation_type;
    const Kind supported =
        promise.purpose() == Purpose::Delay ? Kind::all : Kind::terminal | Kind::partial;
    return (kinds & supported) != Kind::none;
}

template <class R, class Handler>
void completeFrom(const Future<R>& future, Handler handler) {
    const Ptr<Promise> promise = Access::claim(future);
    if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
        const auto cancel = [future](asio::cancellation_type kinds) {
            if (isCancelledBy(kinds, *Access::inside(future))) {
                future.abort();
            }
        };
        retrying([&] { slot.assign(cancel); });
    }
    using Executor = asio::associated_executor_t<Handler, NoExecutor>;
    const Executor executor = asio::get_associated_executor(handler, NoExecutor());
    auto operation = AsioOperationFor<R, Handler, Executor>::create(std::move(handler), executor);
    if constexpr (QueuesOnContext<Executor>) {
        completeOnContext(contextOf(executor), *promise, std::move(operation));
    } else if (Actor* const actor = currentContext.actor; actor && runsInPlace(executor)) {
        callBack(*actor, promise, completing(std::move(operation)));
    } else {
        completeOnWorker(promise, std::move(operation));
    }
}

} // namespace detail

// Waits for any future, such as a lookup's or a download's.
template <class R, class Token>
auto asyncWait(Future<R> future, Token&& token) {
    return asio::async_initiate<Token, typename detail::CompletionOf<R>::type>(
        [](auto handler, const Future<R>& awaited) {
            detail::completeFrom(awaited, std::move(handler));
        },
        token, std::move(future));
}

template <AnyProtocol P, class Message, class Token>
auto asyncAsk(RpcEndpointRef<P> ref, Message&& message, std::optional<Timespan> timeout,
              Token&& token) {
    using R = ReplyFor<Message>;
    auto initiate = [ref = std::move(ref), timeout](auto handler,
                                                    std::remove_cvref_t<Message> asked) {
        detail::completeFrom<R>(ref.ask(std::move(asked), timeout), std::move(handler));
    };
    const auto start = [&] {
        return asio::async_initiate<Token, typename detail::CompletionOf<R>::type>(
            std::move(initiate), token, std::forward<Message>(message));
    };
    static_assert(
        std::is_same_v<FutureFor<Message>, Future<R>> || !requires { start().await_ready(); },
        "missive: g++ 12 would free this message twice; give it a name, and pass that.");
    return start();
}

template <AnyProtocol P, class Message, class Token>
auto asyncAsk(RpcEndpointRef<P> ref, Message&& message, Token&& token) {
    return asyncAsk(std::move(ref), std::forward<Message>(message), std::nullopt,
                    std::forward<Token>(token));
}

} // namespace missive
