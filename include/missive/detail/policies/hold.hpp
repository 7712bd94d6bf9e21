// Hold: one wait for room at a destination that an endpoint has overfilled. It also ends after a
// second, so that a circle which no probe can see still moves.
//
// Threads: the cell's turn.
#pragma once

#include <chrono>
#include <cmath>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>
#include <missive/detail/policies/prober.hpp>

namespace missive::detail {

class Hold {
public:
    static constexpr Duration lifetime = std::chrono::seconds(1);

    // The cell gets `signal` when the wait has ended. An infinite `fill` makes the hold *strict*:
    // nothing at all may be added to the destination, however long that lasts.
    Hold(Cell& cell, Ptr<Destination> destination, double fill, Envelope& signal)
        : destination_(std::move(destination)), isStrict_(std::isinf(fill)),
          expiry_(cell.dispatcher().now() + lifetime),
          end_(cell.dispatcher().delayUntil(cell, expiry_)) {
        destination_->awaitRoom(*end_, cell.asSource());
        end_->whenSettled([&cell, &signal](const Promise& end) {
            if (end.hasLostAwaiter) {
                delete &signal;
            } else {
                cell.notify(signal);
            }
        });
        destination_->keepProbing(cell.asSource());
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
        destination_->stopAwaitingRoom(*end_);
        end_->hasLostAwaiter = true;
        end_->succeed();
    }

    Destination& destination() const noexcept { return *destination_; }
    bool isStrict() const noexcept { return isStrict_; }
    bool hasEnded() const noexcept { return end_->isSettled(); }

    // Whether it has ended only because its lifetime is over.
    bool hasExpired() const noexcept {
        return !end_->error() && end_->target().dispatcher().now() >= expiry_;
    }

    // Something has changed that may have closed a circle.
    void probeNow() const {
        const SourceId sender = end_->target().asSource();
        destination_->keepProbing(sender);
        destination_->probe({sender, destination_->fill()});
    }

private:
    const Ptr<Destination> destination_;
    const bool isStrict_;
    const TimePoint expiry_;
    const Ptr<Promise> end_; // a timer, which the destination settles early if it has room
};

} // namespace missive::detail
