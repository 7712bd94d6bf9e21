// The steps of a send and of an ask, and the checks that explain a wrong one.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <missive/detail/base/footprint.hpp>
#include <missive/detail/typed/message_envelope.hpp>

namespace missive::detail {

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
    auto& envelope = *new MessageEnvelope<M>(place, std::forward<Arg>(message));
    envelope.weigh(sizeof envelope + heapBytesOf(envelope.message));
    if constexpr (Request<M>) {
        envelope.replyTo = ReplyTo(std::move(ask));
    }
    const Actor* const sender = currentContext.actor;
    envelope.setSource(sender != nullptr ? sourceOf(sender) : plainThreads);
    static_cast<Actor&>(target).post(envelope);
}

template <class Arg>
Ptr<Promise> startAsk(Target& target, std::uint16_t place, Arg&& message, const Timeout* timeout,
                      bool willBlock = false) {
    using M = std::remove_cvref_t<Arg>;
    Ptr<Promise> promise = make<PromiseFor<ReplyOf<M>>>(target, Purpose::Reply);
    promise->retainUnshared();
    auto forTarget = Ptr<Promise>::adopt(promise.get());
    promise->message = &messageType<M>;
    if (envOf(target).admitAsk(*promise, timeout, willBlock)) [[likely]] {
        try {
            deliver(target, place, std::forward<Arg>(message), std::move(forTarget));
        } catch (...) {
            promise->giveUp({Errc::Aborted, "copying the message threw"});
            throw;
        }
        envOf(target).noteIfFull(target);
    }
    return promise;
}

} // namespace missive::detail
