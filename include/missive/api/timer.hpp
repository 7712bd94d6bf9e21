// Timer: the handle of an endpoint's after() or every(). Dropping it cancels nothing.
//
// Threads: cancel() may be called from any. From the endpoint's own handlers it also stops a tick
// that is already due.
#pragma once

#include <atomic>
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

// The user's function, without its type.
struct TimerFunction : Counted {
    virtual void invoke() = 0;
};

template <class F>
struct TimerFunctionOf final : TimerFunction {
    explicit TimerFunctionOf(F&& f) : function(std::move(f)) {}
    void invoke() override {
        invokeHandler([this, alive = Ptr<Counted>(this)] { return function(); });
    }

    F function;
};

// The handles and the pending callback share the state; only the callback has the function, which
// therefore ends with the timer or its endpoint. A template only so that it is compiled
// where there are timers.
template <class = void>
void armTimer(Actor& actor, const Ptr<Cancellation>& state, const TimerPlan& plan,
              const Ptr<TimerFunction>& function) {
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
        function->invoke();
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
