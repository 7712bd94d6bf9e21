// Hold: one wait for room at a destination that an endpoint has overfilled. It also ends after a
// second, so that a circle which no probe can see still moves.
//
// Threads: the cell's turn.
#pragma once

#include <chrono>
#include <cmath>
#include <optional>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>
#include <missive/detail/policies/hold_queue.hpp>

namespace missive::detail {

class Hold {
public:
    static constexpr Duration lifetime = std::chrono::seconds(1);

    // The cell gets `signal` when the wait has ended. An infinite `fill` makes the hold *strict*:
    // nothing at all may be added to the destination, however long that lasts.
    Hold(Cell& cell, Ptr<Destination> destination, double fill, Envelope& signal)
        : destination_(std::move(destination)),
          wait_(make<HoldQueue::Entry>(
              cell, std::isinf(fill) ? std::nullopt
                                     : std::optional(cell.dispatcher().now() + lifetime))) {
        destination_->holds().add(*wait_, cell.asSource());
        wait_->whenSettled([&cell, &signal](const Promise& wait) {
            if (wait.hasLostAwaiter) {
                delete &signal;
            } else {
                cell.notify(signal);
            }
        });
        destination_->holds().keepProbing(cell);
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    [[gnu::noinline]] ~Hold() {
        destination_->holds().remove(*wait_);
        wait_->hasLostAwaiter = true;
        wait_->succeed();
    }

    Destination& destination() const noexcept { return *destination_; }
    bool isStrict() const noexcept { return !wait_->expiry; }
    bool hasEnded() const noexcept { return wait_->isSettled(); }
    bool hasExpired() const noexcept {
        return !isStrict() && wait_->expiry <= wait_->target().dispatcher().now();
    }

    // Something has changed that may have closed a circle.
    void probeNow() const {
        destination_->holds().keepProbing(wait_->target());
        destination_->probe({wait_->target().asSource(), destination_->fill()});
    }

private:
    const Ptr<Destination> destination_;
    const Ptr<HoldQueue::Entry> wait_;
};

} // namespace missive::detail
