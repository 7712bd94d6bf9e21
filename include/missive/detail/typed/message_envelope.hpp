// Letter<M>: the envelope of a user's message.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>

#include <missive/api/call_context.hpp>
#include <missive/api/message.hpp>
#include <missive/detail/dispatch/actor.hpp>

namespace missive::detail {

// What all letters share, so that refusing one is compiled once.
class AnyLetter : public Envelope {
public:
    void weigh(std::size_t size) noexcept {
        bytes = static_cast<std::uint32_t>(
            std::min<std::size_t>(size, std::numeric_limits<std::uint32_t>::max()));
    }

protected:
    [[gnu::cold]] void bounce(Target& target, const MessageType& type, const ReplyTo* replyTo,
                              const Cause& cause) noexcept {
        if (replyTo != nullptr) {
            replyTo->fail(cause);
        } else if (source != nullptr) {
            static_cast<Caller*>(source)->reject(type, cause);
        } else {
            target.dispatcher().deadLetter(target, type, cause);
        }
        delete this;
    }
};

struct NoReplyTo {};

template <class M>
class Letter final : public AnyLetter {
public:
    template <class... Args>
    explicit Letter(std::uint16_t place, Args&&... args) : message(std::forward<Args>(args)...) {
        hint = place;
        isSend = !Request<M>;
    }

    void open(Actor& actor) override { actor.behaviour().receive(actor, messageType<M>, *this); }

    std::string_view name() const noexcept override { return messageType<M>.name; }

    void refuse(Target& target, const Cause& cause) noexcept override {
        if constexpr (Request<M>) {
            bounce(target, messageType<M>, &replyTo, cause);
        } else {
            bounce(target, messageType<M>, nullptr, cause);
        }
    }

    M message;
    [[no_unique_address]] std::conditional_t<Request<M>, ReplyTo, NoReplyTo> replyTo;
};

} // namespace missive::detail
