// Callback: an endpoint's reaction to a promise, such as a `then`, a timer or a watch.
//
// It is on its endpoint's list until it runs, and travels through the mailbox once the promise is
// settled. An endpoint that ends cannot wait for that: it runs or drops what is on its list, and
// leaves a husk. Whichever comes second, that or the end of the journey, frees the callback.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>

#include <missive/detail/dispatch/actor.hpp>
#include <missive/detail/dispatch/context.hpp>
#include <missive/detail/dispatch/job.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

// What becomes of a callback that is still pending when its endpoint ends.
enum class IfCutShort : std::uint8_t {
    Run,    // a then()
    Resume, // a coroutine that does not hold the mailbox
    Drop,   // a timer or a watch, which would report something that has not happened
};

class Callback : public Envelope, public PromiseListener {
public:
    Promise& promise() const noexcept { return *promise_; }
    bool resumesCoroutine() const noexcept { return fate_ == IfCutShort::Resume; }
    bool isTimerOrWatch() const noexcept { return fate_ == IfCutShort::Drop; }

    // Takes the callback out of the endpoint's life.
    void cutShort(bool mayRun) {
        const struct Husk {
            Callback& self;
            ~Husk() {
                self.dropFunction();
                self.letGo();
            }
        } husk{*this};
        keptOwner_ = Ptr(&owner_);
        promise_->giveUp(fate_ == IfCutShort::Resume && owner_.dispatcher().isStopping()
                             ? Cause::envStopped()
                             : Cause::waiterStopped());
        if (mayRun && fate_ != IfCutShort::Drop) {
            call();
        }
    }

    // Nothing runs after onStop, and a callback that retries must not put onStop off for ever.
    void turnDown() noexcept {
        if (fate_ == IfCutShort::Drop) {
            promise_->giveUp(Cause::waiterStopped());
        }
        delete this;
    }

    void onSettled(Promise& /*promise*/) noexcept override { owner_.callBack(*this); }

    void open(Actor& /*actor*/) override {
        if (keptOwner_) {
            letGo();
            return;
        }
        owner_.forget(*this);
        const std::unique_ptr<Callback> self(this);
        call();
    }

    void refuse(Target& /*target*/, const Cause& /*cause*/) noexcept override { letGo(); }

    bool bypassesMailbox = false; // it is queued in ForeignWaits instead

protected:
    Callback(Actor& owner, Ptr<Promise> promise, IfCutShort fate) noexcept
        : fate_(fate), promise_(std::move(promise)), owner_(owner) {}

    virtual void call() = 0;
    virtual void dropFunction() noexcept = 0;

    void letGo() noexcept {
        // Acquire and release: the second party frees what the first has finished with.
        if (halfDone_.exchange(true, std::memory_order_acq_rel)) {
            delete this;
        }
    }

private:
    friend class CallbackList;

    IfCutShort fate_;
    std::atomic<bool> halfDone_{false};
    Callback* earlier_ = this;
    Callback* later_ = this;
    Ptr<Promise> promise_;
    Actor& owner_;
    Ptr<Actor> keptOwner_; // a husk still has to be handed to its mailbox
};

// Runs `function(promise)` in the endpoint's turn once the promise is settled.
template <class F>
void callBack(Actor& actor, Ptr<Promise> promise, IfCutShort fate, F function) {
    class Bound final : public Callback {
    public:
        Bound(Actor& owner, Ptr<Promise>&& awaited, IfCutShort ifCutShort, F&& body)
            : Callback(owner, std::move(awaited), ifCutShort), body_(std::move(body)) {}

    private:
        void call() override { (*body_)(promise()); }
        void dropFunction() noexcept override { body_.reset(); }

        std::optional<F> body_;
    };
    actor.expect(*new Bound(actor, std::move(promise), fate, std::move(function)));
}

// The same outside an endpoint: on a worker.
template <class F>
void callBackOnWorker(Ptr<Promise> promise, F function) {
    class Unbound final : public Job, public PromiseListener, public Pooled {
    public:
        Unbound(Ptr<Promise>&& awaited, F&& body, std::uint8_t late)
            : promise(std::move(awaited)), body_(std::move(body)), late_(late) {}

        void onSettled(Promise& settled) noexcept override {
            settled.target().dispatcher().runOnWorker(*this);
        }

        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            const std::unique_ptr<Unbound> self(this);
            if (wasAlive_ && promise->target().dispatcher().isKilled) {
                return;
            }
            const Scoped outside(currentContext, Context{.lateCallbacks = late_});
            try {
                body_(*promise);
            } catch (...) {
                promise->target().dispatcher().reportUncaught(std::current_exception());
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
