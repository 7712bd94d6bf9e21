// The two ways to run a function of the user's once a promise is settled.
#pragma once

#include <concepts>
#include <cstdint>
#include <exception>
#include <utility>

#include <missive/detail/dispatch/callback.hpp>
#include <missive/detail/dispatch/runner.hpp>
#include <missive/detail/typed/env_services.hpp>

namespace missive::detail {

// In the endpoint's turn. A reply belongs to the source whose work asked for it.
template <std::invocable<Promise&> F>
void callBack(Actor& actor, Ptr<Promise> promise, F function,
              Envelope::Kind kind = Envelope::Kind::Reaction,
              SourceId source = currentContext.source, bool isUrgent = false) {
    class Bound final : public Callback {
    public:
        Bound(Kind what, SourceId from, Actor& owner, Ptr<Promise>&& awaited, F&& body)
            : Callback(what, from, owner, std::move(awaited)), kept(std::move(body)) {}
        ~Bound() override { dropFunction(); }

    private:
        void call() override { kept(promise()); }
        void dropFunction() noexcept override {
            if (std::exchange(hasBody_, false)) {
                kept.~F();
            }
        }

        union { // a std::optional would double the time that each callback takes to compile
            F kept;
        };
        bool hasBody_ = true;
    };
    Callback& callback = *new Bound(kind, source, actor, std::move(promise), std::move(function));
    callback.isUrgent = isUrgent;
    actor.addCallback(callback);
}

// Outside an endpoint: on a worker.
template <std::invocable<Promise&> F>
void callBackOnWorker(Ptr<Promise> promise, F function) {
    class Unbound final : public Job, public PromiseListener, public Pooled {
    public:
        Unbound(Ptr<Promise>&& awaited, F&& body, std::uint8_t late)
            : promise(std::move(awaited)), body_(std::move(body)), late_(late) {}

        void onSettled(Promise& settled) noexcept override {
            envOf(settled.target()).runOnWorker(*this);
        }

        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            const struct Deleter {
                Unbound* self;
                ~Deleter() { delete self; }
            } deleter{this};
            if (wasAlive_ && promise->target().dispatcher().isKilled) {
                return;
            }
            const Scoped outside(currentContext, Context{.lateCallbacks = late_});
            try {
                body_(*promise);
            } catch (...) {
                envOf(promise->target()).reportUncaught(std::current_exception());
            }
        }

        Ptr<Promise> promise;

    private:
        F body_;
        std::uint8_t late_;
        bool wasAlive_ = !promise->target().dispatcher().isKilled; // refs outlive their env
    };

    // After a shutdown every ask fails at once, so a callback that retries would never end.
    constexpr std::uint8_t longestLateChain = 16;
    const int late =
        promise->target().dispatcher().isStopping() ? currentContext.lateCallbacks + 1 : 0;
    if (late > longestLateChain && promise->isSettled()) {
        return;
    }
    // The callback may run, and drop its reference, before schedule() has returned.
    const Ptr<Promise> alive = promise;
    alive->listen(
        *new Unbound(std::move(promise), std::move(function), static_cast<std::uint8_t>(late)));
}

} // namespace missive::detail
