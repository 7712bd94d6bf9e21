// Marker: follows a waiting sender's messages through a full mailbox, and lets that sender go on
// when they have been handled. Without it, a mailbox that is full of one source's held messages
// would hold up every other sender too.
#pragma once

#include <memory>

#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

class Marker final : public Envelope {
public:
    Marker(Cell& cell, Promise& room, SourceId sender) noexcept
        : Envelope(Kind::Marker, sender), cell_(cell), room_(&room) {}

    // Any thread may call this.
    void open(Behaviour* /*object*/) override {
        const std::unique_ptr<Marker> self(this);
        cell_.stopAwaitingRoom(*room_);
        room_->succeed();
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
    Cell& cell_;
    Ptr<Promise> room_;
};

} // namespace missive::detail
