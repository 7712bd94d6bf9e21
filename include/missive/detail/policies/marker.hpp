// Marker: follows a waiting sender's messages through a full mailbox, and lets that sender go on
// when they have been handled. Without it, a mailbox that is full of one source's held messages
// would hold up every other sender too.
#pragma once

#include <missive/detail/dispatch/envelope.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

class Marker final : public Envelope {
public:
    Marker(Promise& room, SourceId sender) noexcept
        : Envelope(Kind::Marker, sender), room_(&room) {}

    // Any thread may call this.
    void open(Behaviour* /*object*/) override {
        room_->succeed();
        delete this;
    }

    // Adds a marker to a list that may last long, and drops from its front those whose senders
    // have stopped waiting.
    static void keep(Envelope& marker, EnvelopeList& markers) noexcept {
        markers.push(marker);
        while (!markers.empty() && static_cast<Marker*>(markers.front())->room_->isSettled()) {
            delete markers.pop();
        }
    }

private:
    Ptr<Promise> room_;
};

} // namespace missive::detail
