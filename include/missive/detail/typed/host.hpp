// Host<E>: holds a user's endpoint, and turns envelopes into calls of its handlers.
#pragma once

#include <array>
#include <exception>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include <missive/detail/typed/checks.hpp>

namespace missive::detail {

template <class M, class Produce>
void answer(const Letter<M>& letter, const Produce& produce) {
    if constexpr (!Request<M>) {
        produce();
    } else if constexpr (std::is_void_v<ReplyOf<M>>) {
        produce();
        letter.replyTo.reply();
    } else {
        letter.replyTo.template reply<ReplyOf<M>>(produce());
    }
}

// Call this in a catch block.
template <class M>
[[noreturn]] void failAndRethrow(const Letter<M>& letter) {
    if constexpr (Request<M>) {
        letter.replyTo.failWith(std::current_exception());
    }
    throw;
}

// g++ minds that the frame, a type with linkage, holds the user's, which may have none.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
template <class E, class M>
Root receiveTask(E& endpoint, std::unique_ptr<Letter<M>> letter) {
    try {
        auto task = endpoint.receive(std::move(letter->message));
        if constexpr (std::is_void_v<ReplyTypeOf<M>>) {
            co_await task;
            answer(*letter, [] {});
        } else {
            ReplyOf<M> reply = co_await task;
            letter->replyTo.reply(std::move(reply));
        }
    } catch (...) {
        failAndRethrow(*letter);
    }
}

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

template <class E, class M>
void receiveAndReply(E& endpoint, Letter<M>& letter) {
    const Scoped answering(currentAnswering, Answering{&letter.replyTo});
    endpoint.receiveAndReply(std::move(letter.message),
                             Access::make<RpcCallContext<ReplyOf<M>>>(letter.replyTo));
    if (currentAnswering.wasDropped) {
        letter.replyTo.failUnanswered();
    }
}

template <class E, class M>
concept ReceivesInTask = !AnswersLater<E, M> && isTask<ReceiveResult<E, M>>;

template <class E, class M>
void handle(E& endpoint, Envelope& envelope) {
    std::unique_ptr<Letter<M>> letter(&static_cast<Letter<M>&>(envelope));
    if constexpr (ReceivesInTask<E, M>) {
        receiveTask(endpoint, std::move(letter));
    } else {
        try {
            if constexpr (AnswersLater<E, M>) {
                receiveAndReply(endpoint, *letter);
            } else {
                answer(*letter, [&] { return endpoint.receive(std::move(letter->message)); });
            }
        } catch (...) {
            failAndRethrow(*letter);
        }
    }
}

template <class E>
struct HandlerRow {
    const MessageType* type;
    void (*handle)(E&, Envelope&);
};

template <class E, class... Ms>
constexpr std::array<HandlerRow<E>, sizeof...(Ms)> handlersFor(Protocol<Ms...> /*protocol*/) {
    return {HandlerRow<E>{&messageType<Ms>, &handle<E, Ms>}...};
}

inline Cause unknownMessage() {
    return {Errc::UnknownMessage, "the endpoint's protocol has no such message"};
}

template <class T>
inline constexpr bool isDefined = !std::is_same_v<T, NoHook>;

template <Endpoint E>
class Host final : public Behaviour {
    E endpoint_;

public:
    template <class... Args>
    explicit Host(Actor& actor, Args&&... args) : endpoint_(build(std::forward<Args>(args)...)) {
        Access::inside(static_cast<RpcEndpoint<ProtocolOf<E>>&>(endpoint_)) = &actor;
    }

    static constexpr bool hasOnStart = isDefined<decltype(endpoint_.onStart())>;
    static constexpr bool hearsNetwork =
        isDefined<decltype(endpoint_.onConnected(std::declval<const Peer&>()))> ||
        isDefined<decltype(endpoint_.onDisconnected(std::declval<const Peer&>()))> ||
        isDefined<decltype(endpoint_.onNetworkError(std::declval<const RpcError&>(),
                                                    std::declval<const Peer&>()))>;

    E& endpoint() noexcept { return endpoint_; }

    void start() override {
        invokeHandler([this] { return endpoint_.onStart(); });
    }

    void receive(Actor& actor, const MessageType& type, Envelope& letter) override {
        static constexpr auto handlers = handlersFor<E>(ProtocolOf<E>());
        if (const auto* row = findRow<HandlerRow<E>>(handlers, type, letter.hint)) [[likely]] {
            row->handle(endpoint_, letter);
        } else {
            letter.refuse(actor, unknownMessage());
        }
    }

    void hear([[maybe_unused]] const NetworkEvent& event) override {
        if constexpr (hearsNetwork) {
            if (event.kind == NetworkEvent::Kind::Connected) {
                invokeHandler([this, event] { return endpoint_.onConnected(event.peer); });
            } else if (event.kind == NetworkEvent::Kind::Disconnected) {
                invokeHandler([this, event] { return endpoint_.onDisconnected(event.peer); });
            } else {
                invokeHandler(
                    [this, event] { return endpoint_.onNetworkError(*event.error, event.peer); });
            }
        }
    }

    void stop() override { endpoint_.onStop(); }

    bool tellError(const std::exception_ptr& error) override {
        endpoint_.onError(error);
        return isDefined<decltype(endpoint_.onError(error))>;
    }

private:
    // An endpoint without a constructor takes the arguments as its first members.
    template <class... Args>
    static E build(Args&&... args) {
        if constexpr (std::is_aggregate_v<E> && sizeof...(Args) > 0) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
            return E{{}, std::forward<Args>(args)...};
#pragma GCC diagnostic pop
        } else {
            return E(std::forward<Args>(args)...);
        }
    }
};

} // namespace missive::detail
