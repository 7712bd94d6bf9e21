// Timer: the handle of an endpoint's after() or every(). Dropping it cancels nothing.
//
// Threads: cancel() may be called from any. From the endpoint's own handlers it also stops a tick
// that is already due.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include <missive/api/future.hpp>
#include <missive/detail/typed/cancellation.hpp>

namespace missive {

// As the last argument of after() or every(): ticks go ahead of the endpoint's waiting messages.
struct Urgent {};

namespace detail {

// Each timer is a source of its own. But one that is started by a timer's work continues that
// source, or a chain of after() calls would escape back-pressure.
inline SourceId sourceOfNewTimer() noexcept {
    static constinit std::atomic<SourceId> timers{0};
    const SourceId current = currentContext.source;
    return (current & (peerBit | timerBit)) == timerBit ? current : timerBit | ++timers;
}

struct TimerPlan {
    SourceId source;
    TimePoint due;
    std::optional<Duration> period;
    bool isUrgent;
};

// The handles and the pending callback share the state; only the callback has the function, which
// therefore ends with the timer or its endpoint.
template <class F>
void armTimer(Actor& actor, const Ptr<Cancellation>& state, const TimerPlan& plan,
              std::shared_ptr<F> function) {
    Ptr<Promise> tick = actor.dispatcher().delayUntil(actor, plan.due);
    state->track(tick);
    auto onTick = [=, &actor](const Promise& rung) {
        // Stopping silences timers, except those that a waiting handler may need to get to its end.
        const bool isStopping = !actor.isOpen() || actor.dispatcher().isStopping();
        if (rung.error() || state->isCancelled() ||
            (isStopping && !currentContext.servesForeignAwait)) {
            return;
        }
        if (const auto& period = plan.period) {
            const auto missed = (actor.dispatcher().now() - plan.due) / *period;
            TimerPlan next = plan;
            next.due = saturatingAdd(plan.due + missed * *period, *period);
            armTimer(actor, state, next, function);
        }
        invokeHandler([function] { return (*function)(); });
    };
    callBack(actor, std::move(tick), std::move(onTick), Envelope::Kind::Event, plan.source,
             plan.isUrgent);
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
