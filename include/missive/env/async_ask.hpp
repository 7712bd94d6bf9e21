// Asks and futures as Asio operations, for any completion token.
//
// The signature is void(std::exception_ptr, R), or void(std::exception_ptr) for a void reply; the
// exception is an RpcError. The handler runs on its own executor; a plain callback runs where
// then() would. Cancelling through its slot aborts the ask.
#pragma once

#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include <asio/associated_cancellation_slot.hpp>
#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/dispatch.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/system_executor.hpp>

#include <missive/endpoint/ref.hpp>

namespace missive {

namespace detail {

template <class R>
struct CompletionOf : std::type_identity<void(std::exception_ptr, R)> {};
template <>
struct CompletionOf<void> : std::type_identity<void(std::exception_ptr)> {};

template <class R, class Handler>
void complete(Handler& handler, Result<R> result) {
    asio::get_associated_cancellation_slot(handler).clear();
    const auto error = result ? std::exception_ptr() : std::make_exception_ptr(result.error());
    if constexpr (std::is_void_v<R>) {
        std::move(handler)(error);
    } else {
        std::move(handler)(error, result ? *std::move(result) : R());
    }
}

template <class R, class Handler>
void completeFrom(const Future<R>& future, Handler handler) {
    if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected()) {
        slot.assign([future](asio::cancellation_type /*kind*/) { future.abort(); });
    }
    if constexpr (std::is_same_v<asio::associated_executor_t<Handler>, asio::system_executor>) {
        future.then([handler = std::move(handler)](Result<R> result) mutable {
            complete(handler, std::move(result));
        });
    } else {
        const Scoped<Actor*> outsideAnyEndpoint(currentContext.actor, nullptr);
        auto work = asio::make_work_guard(asio::get_associated_executor(handler));
        future.then(
            [work = std::move(work), handler = std::move(handler)](Result<R> result) mutable {
                // Without an env, then() calls back at once, which an Asio handler must never see.
                const bool mayBeInline = !result && result.error().code() == Errc::EnvStopped;
                auto call = [handler = std::move(handler), result = std::move(result)]() mutable {
                    complete(handler, std::move(result));
                };
                mayBeInline ? asio::post(work.get_executor(), std::move(call))
                            : asio::dispatch(work.get_executor(), std::move(call));
            });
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
    using R = detail::ReplyTypeOf<Message>;
    auto initiate = [ref = std::move(ref), timeout](auto handler,
                                                    std::remove_cvref_t<Message> asked) {
        detail::completeFrom<R>(ref.ask(std::move(asked), timeout), std::move(handler));
    };
    const auto start = [&] {
        return asio::async_initiate<Token, typename detail::CompletionOf<R>::type>(
            std::move(initiate), token, std::forward<Message>(message));
    };
    static_assert(
        std::is_same_v<detail::FutureOfAsk<Message>, Future<R>> || !requires {
            start().await_ready();
        }, "missive: g++ 12 would free this message twice; give it a name, and pass that.");
    return start();
}

template <AnyProtocol P, class Message, class Token>
auto asyncAsk(RpcEndpointRef<P> ref, Message&& message, Token&& token) {
    return asyncAsk(std::move(ref), std::forward<Message>(message), std::nullopt,
                    std::forward<Token>(token));
}

} // namespace missive
