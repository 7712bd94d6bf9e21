// RpcEndpointRef<P>: the way to an endpoint that accepts the messages of P, here or elsewhere.
//
// Messages from one sender through one ref, or its copies, arrive in order and at most once.
// Threads: any, and a ref may outlive its env.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <missive/api/any_ref.hpp>
#include <missive/api/future.hpp>
#include <missive/api/protocol.hpp>
#include <missive/api/serializer_of.hpp>
#include <missive/detail/typed/sending.hpp>

namespace missive {

namespace detail {

// Turns refs into text and back. ref_codec.hpp defines it.
template <class Serializer, class P>
struct RefCodec;

} // namespace detail

// What asking a message gives: its Reply, and a Future of that.
template <class Message>
using ReplyFor = typename detail::ReplyOrVoid<std::remove_cvref_t<Message>>::type;
template <class Message>
using FutureFor =
    std::conditional_t<detail::hasCoroutineFaults && std::is_aggregate_v<Message> &&
                           !std::is_trivially_destructible_v<Message>,
                       detail::UnsafeToAwait<ReplyFor<Message>>, Future<ReplyFor<Message>>>;

template <AnyProtocol P>
class RpcEndpointRef : public AnyRef {
public:
    RpcEndpointRef() = default;

    template <AnyProtocol Wider>
        requires(P::template isPartOf<Wider>)
    RpcEndpointRef(RpcEndpointRef<Wider> wider) noexcept : AnyRef(std::move(wider)) {}

    // Outside a handler this waits for room, and throws Overloaded after sendTimeout without
    // progress. In a handler it never waits: the handler's source is held back instead.
    template <class Message>
    void send(Message&& message) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkSend<M, P>()) {
            detail::Target& to = target();
            if (detail::currentContext.actor == nullptr && to.seemsFull()) [[unlikely]] {
                detail::envOf(to).waitForRoom(to, detail::messageType<M>);
            }
            if (detail::envOf(to).admitSend(to, detail::messageType<M>)) {
                detail::deliver(to, P::template indexOf<M>, std::forward<Message>(message),
                                nullptr);
                detail::envOf(to).noteIfFull(to);
            }
        }
    }

    // Returns false, and leaves the message as it was, if there is no room.
    template <class Message>
    [[nodiscard]] bool trySend(Message&& message) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkSend<M, P>()) {
            detail::Target& to = target();
            if (to.seemsFull() && detail::envOf(to).isFull(to)) {
                return false;
            }
            if (detail::envOf(to).admitSend(to, detail::messageType<M>)) {
                detail::deliver(to, P::template indexOf<M>, std::forward<Message>(message),
                                nullptr);
            }
        }
        return true;
    }

    // Never waits. The timeout, askTimeout by default, covers connecting.
    template <std::same_as<void> = void, class Message>
    FutureFor<Message> ask(Message&& message, std::optional<Timespan> timeout = {}) const {
        return detail::Access::make<FutureFor<Message>>(
            start(std::forward<Message>(message), timeout, false));
    }

    // Makes the message from its fields, or from its constructor's arguments.
    template <class M, class... Args>
        requires std::is_class_v<M>
    Future<ReplyFor<M>> ask(Args&&... args) const {
        if constexpr (std::is_constructible_v<M, Args...>) {
            return ask(M(std::forward<Args>(args)...));
        } else {
            return ask(M{std::forward<Args>(args)...});
        }
    }

    // Blocks for the reply, and throws RpcError without one.
    template <class Message>
    ReplyFor<Message> askSync(Message&& message, std::optional<Timespan> timeout = {}) const {
        return detail::Access::make<Future<ReplyFor<Message>>>(
                   start(std::forward<Message>(message), timeout, true))
            .get();
    }

    template <class Archive>
    void save(Archive& archive) const {
        archive(CodecFor<Archive>::write(detail::Access::inside(*this).get()));
    }
    template <class Archive>
    void load(Archive& archive) {
        std::string text;
        archive(text);
        detail::Access::inside(*this) = CodecFor<Archive>::read(text);
    }

private:
    friend detail::Access;

    template <class Archive>
    using CodecFor = detail::RefCodec<typename SerializerOf<Archive>::type, P>;

    explicit RpcEndpointRef(detail::Ptr<detail::Target> target) noexcept
        : AnyRef(std::move(target)) {}

    template <class Message>
    detail::Ptr<detail::Promise> start(Message&& message, std::optional<Timespan> timeout,
                                       bool willBlock) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkAsk<M, P>()) {
            detail::Target& to = target();
            const detail::Timeout given{timeout.value_or(Duration()),
                                        "the timeout given in place of askTimeout"};
            return detail::startAsk(to, P::template indexOf<M>, std::forward<Message>(message),
                                    timeout ? &given : nullptr, willBlock);
        } else {
            return nullptr;
        }
    }
};

} // namespace missive

template <missive::AnyProtocol P>
struct std::hash<missive::RpcEndpointRef<P>> {
    std::size_t operator()(const missive::RpcEndpointRef<P>& ref) const { return ref.hash(); }
};
