// Timer: the handle of an endpoint's after() or every(). Dropping it cancels nothing.
//
// Threads: cancel() may be called from any. From the endpoint's own handlers it also stops a tick
// that is already due.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <missive/endpoint/future.hpp>

namespace missive {

namespace detail {

class TimerState : public Counted {
public:
    bool isCancelled() const noexcept { return isCancelled_; }

    void cancel() noexcept {
        isCancelled_ = true;
        if (const Ptr<Promise> tick = replace(nullptr)) {
            tick->giveUp({Errc::Aborted, {}});
        }
    }

    // A cancel() that comes before the lock is seen after it.
    void track(Ptr<Promise> tick) noexcept {
        replace(std::move(tick));
        if (isCancelled()) {
            cancel();
        }
    }

private:
    Ptr<Promise> replace(Ptr<Promise> tick) noexcept {
        const Locked guard(lock_);
        return std::exchange(nextTick_, std::move(tick));
    }

    SpinLock lock_;
    Relaxed<bool> isCancelled_;
    Ptr<Promise> nextTick_;
};

// The handles and the pending callback share the state; only the callback has the function, which
// therefore ends with the timer or its endpoint.
template <class F>
void armTimer(Actor& actor, const Ptr<TimerState>& state, TimePoint due,
              std::optional<Duration> period, std::shared_ptr<F> function) {
    Ptr<Promise> tick = delayUntil(actor, due);
    state->track(tick);
    callBack(actor, std::move(tick), IfCutShort::Drop, [=, &actor](const Promise& rung) {
        if (rung.error() || state->isCancelled() || !actor.isOpen() ||
            actor.dispatcher().isStopping()) {
            return;
        }
        if (period) {
            const auto missed = (actor.dispatcher().now() - due) / *period;
            armTimer(actor, state, saturatingAdd(due + missed * *period, *period), period,
                     function);
        }
        invokeHandler([function] { return (*function)(); });
    });
}

} // namespace detail

class Timer {
public:
    Timer() = default;

    void cancel() const noexcept {
        if (state_) {
            state_->cancel();
        }
    }

private:
    friend detail::Access;
    explicit Timer(detail::Ptr<detail::TimerState> state) noexcept : state_(std::move(state)) {}

    detail::Ptr<detail::TimerState> state_;
};

} // namespace missive
