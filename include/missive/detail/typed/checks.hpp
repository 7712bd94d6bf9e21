// The compile-time checks of an endpoint. Each failure is one sentence that says what to do, and
// each check returns its verdict, so that nothing more is compiled on top of a mistake.
#pragma once

#include <exception>
#include <type_traits>
#include <utility>

#include <missive/api/rpc_endpoint.hpp>

namespace missive::detail {

template <class E, class M>
concept Receives = requires(E& endpoint, M&& message) { endpoint.receive(std::move(message)); };

template <class E, class M>
concept AnswersLater = Request<M> && requires(E& endpoint, M&& message) {
    endpoint.receiveAndReply(std::move(message), std::declval<RpcCallContext<ReplyOf<M>>>());
};

template <class E, class M>
using ReceiveResult = decltype(std::declval<E&>().receive(std::declval<M>()));

template <class T>
struct Awaited : std::type_identity<T> {};
template <class R>
struct Awaited<Task<R>> : std::type_identity<R> {};

// Any implicit conversion will do but one that could change a number.
template <class From, class To>
concept FitsReply =
    std::is_convertible_v<From, To> &&
    (!std::is_arithmetic_v<To> || requires(From&& value) { To{std::forward<From>(value)}; });

template <class M, class E>
constexpr bool checkHandler() {
    if constexpr (AnswersLater<E, M>) {
        constexpr bool isVoid = std::is_void_v<decltype(std::declval<E&>().receiveAndReply(
            std::declval<M>(), std::declval<RpcCallContext<ReplyOf<M>>>()))>;
        static_assert(isVoid, "missive: receiveAndReply must return void; answer through its "
                              "context, or use receive() to return the reply or a Task.");
        return isVoid;
    } else if constexpr (Receives<E, M>) {
        using Returned = typename Awaited<ReceiveResult<E, M>>::type;
        constexpr bool fits = FitsReply<Returned, ReplyFor<M>>;
        static_assert(fits || !Request<M>,
                      "missive: receive() must return this message's Reply type, or a Task of it.");
        static_assert(fits || Request<M>,
                      "missive: this message has no Reply, so its receive() must return void.");
        return fits;
    } else {
        static_assert(Receives<E, M>,
                      "missive: the endpoint has no handler for this message; add a public "
                      "receive(Message) or receiveAndReply(Message, RpcCallContext<Reply>).");
        return false;
    }
}

template <class T>
concept PlainHook = std::is_void_v<T> || std::is_same_v<T, NoHook>;
template <class T>
concept Hook = PlainHook<T> || std::is_same_v<T, Task<>>;

// A hook of any other shape hides the default, and so cannot be overlooked.
template <class E>
constexpr bool checkHooks() {
    constexpr bool start = requires(E& e) {
        { e.onStart() } -> Hook;
    };
    constexpr bool stop = requires(E& e) {
        { e.onStop() } -> PlainHook;
    };
    constexpr bool error = requires(E& e, const std::exception_ptr& thrown) {
        { e.onError(thrown) } -> PlainHook;
    };
    constexpr bool connected = requires(E& e, const Peer& peer) {
        { e.onConnected(peer) } -> Hook;
    };
    constexpr bool disconnected = requires(E& e, const Peer& peer) {
        { e.onDisconnected(peer) } -> Hook;
    };
    constexpr bool failed = requires(E& e, const RpcError& cause, const Peer& peer) {
        { e.onNetworkError(cause, peer) } -> Hook;
    };
    static_assert(start, "missive: declare the hook as a public `void onStart()`.");
    static_assert(stop, "missive: declare the hook as a public `void onStop()`.");
    static_assert(error,
                  "missive: declare the hook as a public `void onError(std::exception_ptr)`.");
    static_assert(connected,
                  "missive: declare the hook as a public `void onConnected(const Peer&)`.");
    static_assert(disconnected,
                  "missive: declare the hook as a public `void onDisconnected(const Peer&)`.");
    static_assert(failed, "missive: declare the hook as a public `void onNetworkError(const "
                          "RpcError&, const Peer&)`.");
    return start && stop && error && connected && disconnected && failed;
}

template <class M, class... All>
constexpr bool checkWireName() {
    constexpr bool isUnique =
        !WireMessage<M> ||
        ((WireMessage<All> && messageType<All>.wireId == messageType<M>.wireId ? 1 : 0) + ...) == 1;
    static_assert(isUnique, "missive: two messages of this protocol have the same wireName; give "
                            "each its own.");
    return isUnique;
}

template <class... Ms>
constexpr bool checkWireNames(Protocol<Ms...> /*protocol*/) {
    return (checkWireName<Ms, Ms...>() && ...);
}

template <class E, class... Ms>
constexpr bool checkHandlers(Protocol<Ms...> /*protocol*/) {
    return (checkHandler<Ms, E>() && ...);
}

template <Endpoint E>
constexpr bool checkEndpoint() {
    return checkHandlers<E>(ProtocolOf<E>()) && checkHooks<E>() && checkWireNames(ProtocolOf<E>());
}

} // namespace missive::detail
