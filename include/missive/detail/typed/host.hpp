// Host<E>: holds a user's endpoint, and turns envelopes into calls of its handlers.
#pragma once

#include <array>
#include <exception>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include <missive/detail/typed/checks.hpp>
#include <missive/detail/typed/suspended_message.hpp>

namespace missive::detail {

template <class M, class Produce>
void answer(const MessageEnvelope<M>& envelope, const Produce& produce) {
    if constexpr (!Request<M>) {
        produce();
    } else if constexpr (std::is_void_v<ReplyOf<M>>) {
        produce();
        envelope.replyTo.reply();
    } else {
        envelope.replyTo.template reply<ReplyOf<M>>(produce());
    }
}

// Call this in a catch block.
template <class M>
[[noreturn]] void failAndRethrow(const MessageEnvelope<M>& envelope) {
    if constexpr (Request<M>) {
        envelope.replyTo.failWith(std::current_exception());
    }
    throw;
}

// g++ minds that the frame, a type with linkage, holds the user's, which may have none.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
template <class E, class M>
Root receiveTask(E& endpoint, std::unique_ptr<MessageEnvelope<M>> envelope) {
    try {
        auto task = endpoint.receive(std::move(envelope->message));
        if constexpr (std::is_void_v<ReplyFor<M>>) {
            co_await task;
            answer(*envelope, [] {});
        } else {
            ReplyOf<M> reply = co_await task;
            envelope->replyTo.reply(std::move(reply));
        }
    } catch (...) {
        failAndRethrow(*envelope);
    }
}

#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

template <class E, class M>
void receiveAndReply(E& endpoint, MessageEnvelope<M>& envelope) {
    const Scoped answering(currentAnswering, Answering{&envelope.replyTo});
    endpoint.receiveAndReply(std::move(envelope.message),
                             Access::make<RpcCallContext<ReplyOf<M>>>(envelope.replyTo));
    if (currentAnswering.wasDropped) {
        envelope.replyTo.failUnanswered();
    }
}

template <class E, class M>
concept ReceivesInTask = !AnswersLater<E, M> && isTask<ReceiveResult<E, M>>;

template <class E, class M>
void handle(E& endpoint, Envelope& untyped) {
    std::unique_ptr<MessageEnvelope<M>> envelope(&static_cast<MessageEnvelope<M>&>(untyped));
    if constexpr (ReceivesInTask<E, M>) {
        const SuspendedMessage counted(untyped);
        receiveTask(endpoint, std::move(envelope));
    } else {
        try {
            if constexpr (AnswersLater<E, M>) {
                receiveAndReply(endpoint, *envelope);
            } else {
                answer(*envelope, [&] { return endpoint.receive(std::move(envelope->message)); });
            }
        } catch (...) {
            failAndRethrow(*envelope);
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

    void onStart() override {
        invokeHandler([this] { return endpoint_.onStart(); });
    }

    void receive(const MessageType& type, Envelope& envelope) override {
        static constexpr auto handlers = handlersFor<E>(ProtocolOf<E>());
        if (const auto* row = findRow<HandlerRow<E>>(handlers, type, envelope.indexOrCount))
            [[likely]] {
            row->handle(endpoint_, envelope);
        } else {
            envelope.refuse(*currentContext.actor, unknownMessage());
        }
    }

    void onEvent([[maybe_unused]] const NetworkEvent& event) override {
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

    void onStop() override { endpoint_.onStop(); }

    bool onError(const std::exception_ptr& error) override {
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
