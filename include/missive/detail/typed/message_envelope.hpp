// MessageEnvelope<M>: the envelope of a user's message.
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

// What all of them share, so that refusing one is compiled once.
class AnyMessageEnvelope : public Envelope {
public:
    using Envelope::Envelope;

    void weigh(std::size_t size) noexcept {
        bytes = static_cast<std::uint32_t>(
            std::min<std::size_t>(size, std::numeric_limits<std::uint32_t>::max()));
    }

protected:
    [[gnu::cold]] void bounce(Target& target, const MessageType& type, const ReplyTo* replyTo,
                              const Cause& cause) noexcept {
        if (replyTo != nullptr) {
            replyTo->fail(cause);
        } else if (creditLine() != nullptr) {
            static_cast<Caller*>(creditLine())->reject(type, cause);
        } else {
            envOf(target).deadLetter(target, type, cause);
        }
        delete this;
    }
};

struct NoReplyTo {};

template <class M>
class MessageEnvelope final : public AnyMessageEnvelope {
public:
    template <class... Args>
    explicit MessageEnvelope(std::uint16_t place, Args&&... args)
        : AnyMessageEnvelope(Request<M> ? Kind::Ask : Kind::Send),
          message(std::forward<Args>(args)...) {
        indexOrCount = place;
    }

    void open(Behaviour* object) override { object->receive(messageType<M>, *this); }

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
