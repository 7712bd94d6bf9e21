// Hold: one wait for room at a destination that an endpoint has overfilled. It also ends after a
// second, so that a circle which no probe can see still moves.
//
// Threads: the cell's turn.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

class Hold {
public:
    static constexpr Duration lifetime = std::chrono::seconds(1);

    // The cell gets `signal` when the wait has ended.
    Hold(Cell& cell, Ptr<Destination> destination, Envelope& signal)
        : destination_(std::move(destination)), progress_(destination_->progress()),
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
        probe();
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
        destination_->stopAwaitingRoom(*end_);
        end_->hasLostAwaiter = true;
        end_->succeed();
    }

    Destination& destination() const noexcept { return *destination_; }
    void probe() const { destination_->startProbing(end_->target().asSource()); }

    // An infinite fill says that nothing at all may be added, however long that lasts.
    bool isStrict() const { return std::isinf(destination_->fill()); }

    bool hasEnded() const noexcept { return end_->isSettled(); }

    // Whether another hold must follow this one. Going free forgives a lane's debt, so with debt
    // the end of the second does that only if the destination has not moved.
    bool needsRenewal(bool hasDebt) const {
        const bool hasExpired = end_->target().dispatcher().now() >= expiry_;
        return !end_->error() &&
               (isStrict() || (hasExpired && hasDebt && destination_->progress() != progress_));
    }

private:
    const Ptr<Destination> destination_;
    const std::uint64_t progress_; // of the destination, at the start
    const TimePoint expiry_;
    const Ptr<Promise> end_; // a timer, which the destination settles early if it has room
};

} // namespace missive::detail
