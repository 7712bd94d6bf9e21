// Hold: one wait for room at a destination that an endpoint has overfilled.
//
// While it waits it sends probes, at growing intervals, which tell the destination that it holds
// somebody up. back_pressure.hpp says what becomes of them.
//
// Threads: the cell's turn.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <utility>

#include <missive/detail/base/backoff.hpp>
#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

struct Probe {
    // Endpoints that await each other would pass a probe round for ever. The figures fit those of
    // version 1 of the wire format, where crossing a connection takes 1,024 from the budget.
    static constexpr std::uint32_t fullBudget = 1U << 16U;
    static constexpr std::uint32_t costOfAHop = 64;

    SourceId sender;                   // the endpoint or peer that it comes from
    double fill;                       // of the destination that it was first sent to
    std::uint32_t budget = fullBudget; // less, once it has been passed on
    std::uint64_t origin = 0;          // set by peers of release 0.1.0, and only passed on

    bool isPassedOn() const noexcept { return budget < fullBudget; }
};

class Hold {
public:
    // A circle that no probe can see still moves once in this time.
    static constexpr Duration lifetime = std::chrono::seconds(1);

    // `wake` is called on any thread when isOver() may have news.
    Hold(Cell& cell, Ptr<Destination> destination, Action wake, bool followsExpiry)
        : cell_(cell), destination_(std::move(destination)), wake_(std::move(wake)),
          room_(make<Promise>(cell, Purpose::Room)),
          probePauses_(followsExpiry ? lifetime : firstProbePause, lifetime) {
        destination_->awaitRoom(*room_, cell.asSource());
        wakeAt(*room_);
        renew();
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() {
        destination_->stopAwaitingRoom(*room_);
        cancel(*room_);
        cancel(*timer_);
    }

    Destination& destination() const noexcept { return *destination_; }
    bool hasRoom() const noexcept { return room_->isSettled(); }

    // An infinite fill says that nothing at all may be added, however long that lasts.
    bool isStrict() const { return std::isinf(destination_->fill()); }

    // Something has changed that may have closed a circle.
    void probeAfresh() {
        probePauses_ = {firstProbePause, lifetime};
        renew();
    }

    // Lifting a hold forgives its debt, so one with debt expires only if nothing has moved.
    bool isOver(bool hasDebt) {
        if (hasRoom() || !timer_->isSettled()) {
            return hasRoom();
        }
        if (timer_->error()) {
            return true; // the env's clock has stopped
        }
        if (cell_.dispatcher().now() < expiry_) {
            probe();
        } else if (isStrict() || (hasDebt && destination_->progress() != progress_)) {
            renew();
        } else {
            return true;
        }
        return false;
    }

private:
    static constexpr Duration firstProbePause = std::chrono::milliseconds(1);

    void renew() {
        expiry_ = cell_.dispatcher().now() + lifetime;
        progress_ = destination_->progress();
        probe();
    }

    void probe() {
        if (timer_) {
            cancel(*timer_);
        }
        Dispatcher& env = cell_.dispatcher();
        timer_ = env.delayUntil(cell_, std::min(env.now() + probePauses_.next(), expiry_));
        wakeAt(*timer_);
        destination_->probe({cell_.asSource(), destination_->fill()});
    }

    void wakeAt(Promise& promise) const {
        promise.whenSettled([wake = wake_](const Promise& settled) {
            if (!settled.hasLostAwaiter) {
                wake();
            }
        });
    }
    static void cancel(Promise& promise) noexcept {
        promise.hasLostAwaiter = true;
        promise.succeed();
    }

    Cell& cell_;
    const Ptr<Destination> destination_;
    const Action wake_;
    const Ptr<Promise> room_;
    Ptr<Promise> timer_; // for the next probe, or the expiry
    Backoff probePauses_;
    TimePoint expiry_;
    std::uint64_t progress_ = 0; // of the destination, when the hold was last renewed
};

} // namespace missive::detail
