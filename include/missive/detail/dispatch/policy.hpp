// Policy: a feature that is attached to a cell only when its endpoint uses it. The cell calls these
// hooks in its turn, in the order of the policies' ranks.
#pragma once

#include <cstdint>
#include <memory>

#include <missive/detail/dispatch/actor.hpp>

namespace missive::detail {

class Policy : public Counted, public Pooled {
public:
    enum class Rank : std::uint8_t {
        Restart,
        UrgentTimers,
        BackPressure,
        Concurrency,
        ForeignWaits
    };

    explicit Policy(Rank place) noexcept : rank(place) {}

    // Returns true to take the envelope over, instead of having it opened now.
    virtual bool intercept(Envelope& /*envelope*/) noexcept { return false; }
    // Called between envelopes, unless the cell is paused. May return one to go next.
    virtual Envelope* beforeNext() noexcept { return nullptr; }
    // The user's code has thrown. Returns true if the policy will replace the object.
    virtual bool onFault(bool /*isStarting*/) noexcept { return false; }
    // The endpoint was told to stop, or its env's shutdown has moved on.
    virtual void onInterrupt() noexcept {}
    // The mailbox is drained. Returns false to put the end off until after the next signal.
    virtual bool mayFinish() noexcept { return true; }
    // The object has had its onStop. Returns true if the policy takes it, to destroy it later.
    virtual bool keepsObject(std::unique_ptr<Behaviour>& /*object*/) noexcept { return false; }

    const Rank rank;
    Ptr<Policy> nextPolicy;
};

} // namespace missive::detail
