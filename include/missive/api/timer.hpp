// Timer: the handle of an endpoint's after() or every(). Dropping it cancels nothing.
//
// Threads: cancel() may be called from any. From the endpoint's own handlers it also stops a tick
// that is already due.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <missive/api/future.hpp>
#include <missive/detail/dispatch/cancellation.hpp>

namespace missive {

namespace detail {

// The handles and the pending callback share the state; only the callback has the function, which
// therefore ends with the timer or its endpoint.
template <class F>
void armTimer(Actor& actor, const Ptr<Cancellation>& state, TimePoint due,
              std::optional<Duration> period, std::shared_ptr<F> function) {
    Ptr<Promise> tick = delayUntil(actor, due);
    state->track(tick);
    callBack(actor, std::move(tick), IfCutShort::Drop, [=, &actor](const Promise& rung) {
        // Stopping silences timers, except those that a waiting handler may need to get to its end.
        const bool isStopping = !actor.isOpen() || actor.dispatcher().isStopping();
        if (rung.error() || state->isCancelled() ||
            (isStopping && !currentContext.servesForeignAwait)) {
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
    explicit Timer(detail::Ptr<detail::Cancellation> state) noexcept : state_(std::move(state)) {}

    detail::Ptr<detail::Cancellation> state_;
};

} // namespace missive
