// Cell: one endpoint, which is a mailbox and the user's object. It calls onStart first, then opens
// envelopes one at a time, and calls onStop last.
//
// A cell runs in turns, on whichever thread its runner picks. To wait without a thread, as for a
// coroutine, it pauses: then it opens only signals, one of which will resume it.
// See runtime/resumption.hpp for that.
//
// Threads: the first group of members is for any thread, and the rest for the cell's own turn.
// Forks: after the user's code has forked, the child leaves the turn without touching anything.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>

#include <missive/detail/dispatch/callback.hpp>
#include <missive/detail/dispatch/mailbox.hpp>
#include <missive/detail/dispatch/policy.hpp>
#include <missive/detail/dispatch/runner.hpp>

namespace missive::detail {

class Cell : public Actor, public Pooled, private Job {
public:
    // Call this once. Until then the mailbox keeps what it is sent.
    void launch(std::unique_ptr<Behaviour> object, bool hasOnStart) noexcept {
        object_ = std::move(object);
        phase_ = hasOnStart ? Phase::Unstarted : Phase::Running;
        owesOnStop_ = !hasOnStart;
        Receipt nothing;
        if (hasOnStart || refill(nothing, Mailbox::State::Idle) != Mailbox::Next::Released) {
            runner().schedule(*this, When::Later);
        }
    }

    void post(Envelope& message) final {
        const bool addsLoad = message.creditLine() == nullptr;
        const auto [outcome, isFull] = mailbox_.push(message, dispatcher().limits);
        if (addsLoad) {
            noteFull(isFull);
        }
        if (outcome == Mailbox::Outcome::Claimed) {
            wakeWith(message);
        } else if (outcome != Mailbox::Outcome::Queued) [[unlikely]] {
            turnAway(message, outcome);
        }
    }

    // Like post(), for an envelope that is no message.
    void notify(Envelope& envelope) noexcept {
        const Mailbox::Outcome outcome = mailbox_.push(envelope, dispatcher().limits).outcome;
        if (outcome == Mailbox::Outcome::Claimed) {
            wakeWith(envelope);
        } else if (outcome == Mailbox::Outcome::Closed) {
            envelope.refuse(*this, {Errc::EndpointStopped, {}});
        }
    }

    bool isOpen() const noexcept final { return isOpen_; }
    [[gnu::noinline]] void stop() noexcept final {
        if (!dispatcher().isInherited()) {
            const Ptr<Cell> alive(this); // once closed, it may finish at any moment
            const bool wasOpen = isOpen_.exchange(false);
            mailbox_.close();
            if (wasOpen) {
                interrupt();
            }
        }
    }

    // Ends the waits that a stop does not sit out. If the env is stopping, so are coroutines'
    // waits.
    [[gnu::noinline]] void interrupt() noexcept {
        mailbox_.endWaitForRoom();
        notify(makeSignal([this] {
            const auto ends = [this](const Callback& each) { return endsAtShutdown(each); };
            for (const Ptr<Promise>& promise : callbacks_.promisesOf(ends)) {
                promise->giveUp(Cause::envStopped());
            }
            for (Policy* each = policies_.get(); each != nullptr; each = each->nextPolicy.get()) {
                each->onInterrupt();
            }
        }));
    }

    Mailbox::Status status() const noexcept { return mailbox_.status(); }
    void book(Receipt& consumed) noexcept { mailbox_.book(consumed, dispatcher().limits); }
    void addLoad(const Load& load) noexcept { mailbox_.addLoad(load); }
    double fill() final { return status().load.fractionOf(dispatcher().limits.capacity); }
    std::uint64_t progress() final { return status().handled; }
    void awaitRoom(Promise& promise) final { mailbox_.awaitRoom(promise, dispatcher().limits); }

    virtual Runner& runner() const noexcept = 0;
    virtual Cause whyGone() const = 0; // what the messages that it refuses are told

    // The cell's own turn.

    [[gnu::noinline]] void attach(Ptr<Policy> policy) noexcept {
        Ptr<Policy>* end = &policies_;
        while (*end && (*end)->rank < policy->rank) {
            end = &(*end)->nextPolicy;
        }
        policy->nextPolicy = std::move(*end);
        *end = std::move(policy);
    }

    void pause() noexcept { ++pauses_; }
    void resume() noexcept { --pauses_; }
    bool isPaused() const noexcept { return pauses_ > 0; }
    bool isStarting() const noexcept { return phase_ == Phase::Starting; }
    bool hasFailed() const noexcept { return phase_ == Phase::Failed; }
    bool isObjectOver() const noexcept { return phase_ == Phase::ObjectOver; }

    void putFirst(Envelope& envelope) noexcept { envelope.next = std::exchange(batch_, &envelope); }

    void open(Envelope& envelope) noexcept {
        currentContext.source = envelope.source();
        callUser([&] { envelope.open(object_.get()); });
    }

    void addCallback(Callback& callback) noexcept override {
        // Nothing runs after onStop, and a callback that retries must not put onStop off for ever.
        if (isObjectOver()) [[unlikely]] {
            if (callback.kind == Envelope::Kind::Event) {
                callback.promise().giveUp(Cause::waiterStopped());
            }
            delete &callback;
            return;
        }
        callbacks_.add(callback);
        if (endsAtShutdown(callback)) [[unlikely]] {
            callback.promise().giveUp(Cause::envStopped());
        }
        callback.promise().listen(callback);
    }
    void removeCallback(Callback& callback) noexcept final { callbacks_.remove(callback); }
    PendingCallbacks& callbacks() noexcept { return callbacks_; }

    // Cancels the pending callbacks, or only those that are no signals.
    void cancelCallbacks(bool sparesSignals) noexcept {
        const bool mayRun = owesOnStop_ && !dispatcher().isKilled;
        for (CallbackList doomed = callbacks_.take(sparesSignals);
             !doomed.empty() && !dispatcher().isInherited();) {
            callUser([&] { doomed.pop()->cancel(mayRun); });
        }
    }

    // Only notes what must follow, since the code that threw may still be on the stack.
    [[gnu::cold]] void fault(const std::exception_ptr& error) noexcept final {
        if (dispatcher().isInherited() || dispatcher().isKilled) {
            return;
        }
        const bool isReplaced =
            anyPolicy([this](Policy& policy) { return policy.onFault(isStarting()); });
        if (isStarting()) {
            owesOnStop_ = false;
            phase_ = Phase::Running;
            if (!isReplaced) {
                fail({Errc::EndpointStopped, join({"its onStart threw: ", textOf(error)})});
            }
        }
        try {
            if (!object_ || !object_->onError(error)) {
                onUnhandled(error, "");
            }
        } catch (...) {
            onUnhandled(std::current_exception(), "onError of ");
        }
    }

    // Stops the endpoint, and refuses what is queued.
    [[gnu::cold]] void fail(Cause cause) noexcept {
        owesOnStop_ = owesOnStop_ && !isStarting();
        phase_ = Phase::Failed;
        onFailed(std::move(cause));
        stop();
    }

    template <std::invocable Build>
    void startObject(const Build& buildIfNone) noexcept {
        phase_ = Phase::Starting;
        owesOnStop_ = true;
        currentContext.source = asSource();
        callUser([&] {
            object_ = object_ ? std::move(object_) : buildIfNone();
            object_->onStart();
        });
    }

    // Ends the pending callbacks, runs onStop if onStart has succeeded, and destroys the object.
    void endObject() noexcept {
        phase_ = Phase::ObjectOver;
        cancelCallbacks(false);
        if (std::exchange(owesOnStop_, false) && !dispatcher().isKilled &&
            !dispatcher().isInherited()) {
            callUser([this] { object_->onStop(); });
        }
        if (!dispatcher().isInherited()) {
            anyPolicy([this](Policy& policy) { return policy.keepsObject(object_); });
            object_.reset();
        }
    }

protected:
    explicit Cell(Dispatcher& dispatcher) noexcept : Actor(dispatcher) {}

    // Refuses a message, or a bundle, that the mailbox did not take.
    virtual void turnAway(Envelope& message, Mailbox::Outcome why) = 0;
    virtual void onRepliesPileUp(CreditLine& /*line*/) noexcept {} // before each of its messages
    virtual void onUnhandled(const std::exception_ptr& error, const char* culprit) noexcept = 0;
    virtual void onFailed(Cause cause) noexcept = 0;
    virtual void onFinished() noexcept = 0; // may destroy the cell

    // Nothing gets in from now on.
    void seal() noexcept {
        isOpen_ = false;
        for (Envelope* rest = mailbox_.seal(); rest != nullptr;) {
            takeFirst(rest).refuse(*this, {Errc::EndpointStopped, {}});
        }
    }

private:
    enum class Phase : std::uint8_t { Unstarted, Starting, Running, ObjectOver, Failed };

    // A signal keeps its endpoint from ending, so a shutdown fails what it waits for.
    bool endsAtShutdown(const Callback& callback) const noexcept {
        return callback.isSignal && callback.kind != Envelope::Kind::Event &&
               dispatcher().isStopping();
    }

    void wakeWith(Envelope& envelope) noexcept {
        putFirst(envelope);
        runner().schedule(*this, When::Next);
    }

    [[gnu::always_inline]] Mailbox::Next refill(Receipt& receipt, Mailbox::State ifEmpty) noexcept {
        return mailbox_.refill(receipt, batch_, ifEmpty, dispatcher().limits);
    }

    // One turn. It is long enough to spread its cost, and short enough for replies to be written
    // and for senders to get room, both of which happen only between turns.
    void run(const YieldFlag& shouldYield) noexcept final {
        const Scoped context(currentContext, Context{this});
        const Dispatcher& env = dispatcher();
        const Load budget{std::min<std::uint64_t>(128, env.limits.capacity.messages / 4 + 1),
                          env.limits.capacity.bytes / 4 + 1};
        Receipt receipt;
        for (Load used;;) {
            const bool mayHaveMore = openNext(env, receipt, used);
            if (env.isInherited()) [[unlikely]] {
                return;
            }
            const bool isOver = used.reaches(budget) || shouldYield.isDue(used.messages) ||
                                currentContext.hasBlocked;
            if (mayHaveMore && !isOver) {
                continue;
            }
            Mailbox::Next next = refill(receipt, stateWhenEmpty(mayHaveMore));
            if (next == Mailbox::Next::Drained) [[unlikely]] {
                next = tryToFinish(receipt);
            }
            if (next == Mailbox::Next::Released) {
                return;
            }
            const bool isStreamedTo = batch_ != nullptr && batch_->kind == Envelope::Kind::Send &&
                                      batch_->source() == plainThreads;
            if (isOver || isStreamedTo) {
                runner().schedule(*this, isOver ? When::Later : When::AfterAPause);
                return;
            }
        }
    }

    bool isBehind() const noexcept final { return seemsFull(); }

    // A policy may hold envelopes of its own, so the claim is kept until it has been asked.
    Mailbox::State stateWhenEmpty(bool mayHaveMore) const noexcept {
        if (isPaused()) {
            return Mailbox::State::Paused;
        }
        return mayHaveMore && policies_ ? Mailbox::State::Claimed : Mailbox::State::Idle;
    }

    // Returns whether there may be more to do without a refill.
    [[gnu::always_inline]] bool openNext(const Dispatcher& env, Receipt& receipt,
                                         Load& used) noexcept {
        const bool isPlain =
            phase_ == Phase::Running && !isPaused() && !policies_ && env.stage != Stage::Overdue;
        Envelope* envelope = isPlain ? nullptr : chooseNext();
        envelope = isPlain && batch_ != nullptr ? &takeFirst(batch_) : envelope;
        if (envelope == nullptr) {
            return false;
        }
        const std::uint32_t bytes = envelope->bytes;
        const CreditLine* const line = envelope->creditLine();
        const bool mayBeDiverted = !isPlain || (line != nullptr && line->seemsFull);
        if (const bool isDiverted = mayBeDiverted && divert(*envelope, receipt); !isDiverted) {
            receipt.add(*envelope);
            open(*envelope);
        }
        used += {1, bytes};
        return batch_ != nullptr || policies_ || !isPlain;
    }

    // The order is: onStart, signals, what the policies give back, the batch.
    [[gnu::noinline]] Envelope* chooseNext() noexcept {
        if (phase_ == Phase::Unstarted) {
            dispatcher().isKilled ? fail(Cause::envStopped())
                                  : startObject([] { return std::unique_ptr<Behaviour>(); });
        }
        if (isStarting() && !isPaused()) {
            phase_ = Phase::Running;
        }
        Envelope* given = nullptr;
        if (batch_ == nullptr || !batch_->isSignal) {
            anyPolicy([&](Policy& policy) {
                given = isPaused() ? nullptr : policy.beforeNext();
                return given != nullptr;
            });
        }
        const bool mayTake = given == nullptr && batch_ != nullptr &&
                             (batch_->isSignal || !isPaused()) && !dispatcher().isInherited();
        return mayTake ? &takeFirst(batch_) : given;
    }

    // Returns true if the envelope was refused, or if a policy has taken it.
    [[gnu::noinline]] bool divert(Envelope& envelope, Receipt& receipt) noexcept {
        if (!envelope.isSignal && (hasFailed() || dispatcher().stage == Stage::Overdue)) {
            receipt.add(envelope);
            envelope.refuse(*this, whyGone());
            return true;
        }
        if (CreditLine* const line = envelope.creditLine(); line && line->seemsFull) {
            onRepliesPileUp(*line);
        }
        return anyPolicy([&](Policy& policy) { return policy.intercept(envelope); });
    }

    [[gnu::noinline]] Mailbox::Next tryToFinish(Receipt& receipt) noexcept {
        const bool mustWait = anyPolicy([](Policy& policy) { return !policy.mayFinish(); });
        if (!mustWait) {
            endObject();
        }
        if (dispatcher().isInherited()) {
            return Mailbox::Next::Released;
        }
        if (mustWait) {
            return refill(receipt, Mailbox::State::Paused);
        }
        policies_ = nullptr; // they may hold refs to this cell, which would keep it alive
        seal();
        onFinished();
        return Mailbox::Next::Released;
    }

    template <std::invocable Code>
    void callUser(const Code& code) noexcept {
        try {
            code();
        } catch (...) {
            fault(std::current_exception());
        }
    }

    template <std::predicate<Policy&> Hook>
    bool anyPolicy(const Hook& hook) const noexcept {
        Policy* each = policies_.get();
        while (each != nullptr && !hook(*each)) {
            each = each->nextPolicy.get();
        }
        return each != nullptr;
    }

    // Senders write the mailbox for every message, and the turn uses the members from `phase_`
    // on. Those in between keep the two off each other's cache line.
    Mailbox mailbox_;

public:
    std::uint64_t serial = 0; // these three are the registry's
    Cell* older = nullptr;
    Cell* newer = nullptr;

private:
    [[no_unique_address]] PendingCallbacks callbacks_;
    Phase phase_ = Phase::Unstarted;
    std::uint8_t pauses_ = 0;
    bool owesOnStop_ = false;
    std::atomic<bool> isOpen_{true};
    Ptr<Policy> policies_;
    std::unique_ptr<Behaviour> object_;
    Envelope* batch_ = nullptr; // a chain that was taken from the mailbox and is not yet opened
};

} // namespace missive::detail
