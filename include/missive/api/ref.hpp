// RpcEndpointRef<P>: the way to an endpoint that accepts the messages of P, here or elsewhere.
//
// Messages from one sender through one ref, or its copies, arrive in order and at most once.
// Threads: any, and a ref may outlive its env.
#pragma once

#include <compare>
#include <concepts>
#include <cstddef>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <missive/api/future.hpp>
#include <missive/api/protocol.hpp>
#include <missive/api/serializer_of.hpp>
#include <missive/detail/base/footprint.hpp>
#include <missive/detail/typed/message_envelope.hpp>

namespace missive {

namespace detail {

// Turns refs into text and back. The remote layer defines it.
template <class Serializer, class P>
struct RefCodec;

// The part of a ref that does not depend on its protocol.
class AnyRef {
public:
    explicit operator bool() const noexcept { return static_cast<bool>(inside_); }

    // Empty for an endpoint made by spawn().
    std::string name() const {
        std::string name = identity().name;
        return name.starts_with(unnamedPrefix) ? std::string() : name;
    }
    // Throws InvalidAddress if the owner is in client mode.
    RpcAddress address() const {
        const Identity where = identity();
        if (!where.owner.address) {
            throw RpcError(Errc::InvalidAddress, where.uri() + " has no address: nothing listens");
        }
        return *where.owner.address;
    }
    std::string uri() const { return inside_ ? identity().uri() : std::string(); }

    // The env last reached through this ref. Its id is 0 before the first connection.
    Peer peer() const { return inside_ ? inside_->peer() : Peer(); }

    // Equal when name and address are; without a usable address, name and owner.
    friend std::strong_ordering operator<=>(const AnyRef& left, const AnyRef& right) {
        return left.inside_ == right.inside_ ? std::strong_ordering::equal
                                             : left.key() <=> right.key();
    }
    friend bool operator==(const AnyRef& left, const AnyRef& right) {
        return (left <=> right) == 0;
    }

    template <class Traits>
    friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                        const AnyRef& ref) {
        return out << (ref ? ref.uri() : std::string("(empty ref)"));
    }

    std::size_t hash() const { return std::hash<std::string>{}(identity().name); }

protected:
    AnyRef() = default;
    explicit AnyRef(Ptr<Target> target) noexcept : inside_(std::move(target)) {}

    Target& target() const {
        if (!inside_) [[unlikely]] {
            throw RpcError(Errc::InvalidAddress, "this RpcEndpointRef is empty");
        }
        return *inside_;
    }

private:
    friend Access;

    struct Key {
        std::string name;
        RpcAddress address;
        std::uint64_t owner = 0;
        std::strong_ordering operator<=>(const Key&) const = default;
    };

    Identity identity() const { return inside_ ? inside_->identity() : Identity(); }

    Key key() const {
        Identity where = identity();
        return where.hasUsableAddress() ? Key{std::move(where.name), *where.owner.address}
                                        : Key{std::move(where.name), {}, where.owner.id};
    }

    Ptr<Target> inside_;
};

template <class M, class P>
constexpr bool checkMember() {
    static_assert(P::template contains<M>,
                  "missive: this message is not in the ref's protocol; add it to the Protocol.");
    return P::template contains<M>;
}

template <class M, class P>
constexpr bool checkSend() {
    if constexpr (checkMember<M, P>()) {
        static_assert(!Request<M>, "missive: this message has a Reply; use ask(), not send().");
    }
    return P::template contains<M> && !Request<M>;
}

template <class M, class P>
constexpr bool checkAsk() {
    if constexpr (checkMember<M, P>()) {
        static_assert(Request<M>, "missive: this message has no Reply; use send(), or give it "
                                  "`using Reply = void;` for an acknowledgement.");
    }
    return P::template contains<M> && Request<M>;
}

// Lets a wrong ask get as far as the check that explains it.
template <class M>
struct ReplyOrVoid : std::type_identity<void> {};
template <Request M>
struct ReplyOrVoid<M> : std::type_identity<ReplyOf<M>> {};
template <class Arg>
using ReplyTypeOf = typename ReplyOrVoid<std::remove_cvref_t<Arg>>::type;

template <class Arg>
using FutureOfAsk = std::conditional_t<hasCoroutineFaults && std::is_aggregate_v<Arg> &&
                                           !std::is_trivially_destructible_v<Arg>,
                                       UnsafeToAwait<ReplyTypeOf<Arg>>, Future<ReplyTypeOf<Arg>>>;

// `ask` is null for a send.
template <class Arg, class Ask>
[[gnu::always_inline]] inline void deliver(Target& target, std::uint16_t place, Arg&& message,
                                           [[maybe_unused]] Ask ask) {
    using M = std::remove_cvref_t<Arg>;
    if (!target.isLocal()) {
        static_cast<RemoteTarget&>(target).transmit(messageType<M>, place, &message,
                                                    std::move(ask));
        return;
    }
    auto& letter = *new Letter<M>(place, std::forward<Arg>(message));
    letter.weigh(sizeof letter + heapBytesOf(letter.message));
    if constexpr (Request<M>) {
        letter.replyTo = ReplyTo(std::move(ask));
    }
    // Many sends in one turn, like any from a plain thread, suggest a loop.
    constexpr std::size_t manySends = 4096;
    Context& context = currentContext;
    static_cast<Actor&>(target).post(
        letter, !Request<M> && (context.actor == nullptr || ++context.sends > manySends));
}

template <class Arg>
Ptr<Promise> startAsk(Target& target, std::uint16_t place, Arg&& message, const Timeout* timeout,
                      bool willBlock = false) {
    using M = std::remove_cvref_t<Arg>;
    Ptr<Promise> promise = make<PromiseFor<ReplyOf<M>>>(target, Purpose::Reply);
    promise->retainUnshared();
    auto forTarget = Ptr<Promise>::adopt(promise.get());
    promise->message = &messageType<M>;
    if (target.dispatcher().admitAsk(*promise, timeout, willBlock)) [[likely]] {
        try {
            deliver(target, place, std::forward<Arg>(message), std::move(forTarget));
        } catch (...) {
            promise->giveUp({Errc::Aborted, "copying the message threw"});
            throw;
        }
    }
    return promise;
}

} // namespace detail

template <AnyProtocol P>
class RpcEndpointRef : public detail::AnyRef {
public:
    RpcEndpointRef() = default;

    template <AnyProtocol Wider>
        requires(P::template isPartOf<Wider>)
    RpcEndpointRef(RpcEndpointRef<Wider> wider) noexcept : AnyRef(std::move(wider)) {}

    // Outside a handler this waits for room, and throws Overloaded after sendTimeout without
    // progress. In a handler it never waits: the endpoint is paused afterwards instead.
    template <class Message>
    void send(Message&& message) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkSend<M, P>()) {
            detail::Target& to = target();
            detail::Actor* const sender = detail::currentContext.actor;
            if (sender == nullptr && to.seemsFull()) [[unlikely]] {
                to.dispatcher().waitForRoom(to, detail::messageType<M>);
            }
            if (to.dispatcher().admitSend(to, detail::messageType<M>)) {
                detail::deliver(to, P::template indexOf<M>, std::forward<Message>(message),
                                nullptr);
                if (sender != nullptr && to.seemsFull() && detail::currentContext.overdrawn != &to)
                    [[unlikely]] {
                    sender->noteOverdraft(to);
                }
            }
        }
    }

    // Returns false, and leaves the message as it was, if there is no room.
    template <class Message>
    [[nodiscard]] bool trySend(Message&& message) const {
        using M = std::remove_cvref_t<Message>;
        if constexpr (detail::checkSend<M, P>()) {
            detail::Target& to = target();
            if (to.isFull()) {
                return false;
            }
            if (to.dispatcher().admitSend(to, detail::messageType<M>)) {
                detail::deliver(to, P::template indexOf<M>, std::forward<Message>(message),
                                nullptr);
            }
        }
        return true;
    }

    // Never waits. The timeout, askTimeout by default, covers connecting.
    template <std::same_as<void> = void, class Message>
    detail::FutureOfAsk<Message> ask(Message&& message,
                                     std::optional<Timespan> timeout = {}) const {
        return detail::Access::make<detail::FutureOfAsk<Message>>(
            start(std::forward<Message>(message), timeout, false));
    }

    // Makes the message from its fields, or from its constructor's arguments.
    template <class M, class... Args>
        requires std::is_class_v<M>
    Future<detail::ReplyTypeOf<M>> ask(Args&&... args) const {
        if constexpr (std::is_constructible_v<M, Args...>) {
            return ask(M(std::forward<Args>(args)...));
        } else {
            return ask(M{std::forward<Args>(args)...});
        }
    }

    // Blocks for the reply, and throws RpcError without one.
    template <class Message>
    detail::ReplyTypeOf<Message> askSync(Message&& message,
                                         std::optional<Timespan> timeout = {}) const {
        return detail::Access::make<Future<detail::ReplyTypeOf<Message>>>(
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
