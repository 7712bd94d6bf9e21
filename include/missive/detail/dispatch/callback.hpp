// Callback: what an endpoint does when a promise is settled, such as a then(), a timer or a watch.
//
// It is on its endpoint's list until it runs, and travels through the mailbox once the promise is
// settled. An object that ends cannot wait for that journey, so it cancels what is on the list.
// The callback is then freed by whichever comes second: the cancellation or the journey's end.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/dispatch/actor.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

class Callback : public Envelope, public PromiseListener {
public:
    Promise& promise() const noexcept { return *promise_; }

    // Gives the promise up. With `mayRun`, a then() or a coroutine runs now, to hear of that. A
    // timer or a watch never does, since it would report something that has not happened.
    void cancel(bool mayRun) {
        const struct Cleanup {
            Callback& self;
            ~Cleanup() {
                self.dropFunction();
                self.freeIfSecond();
            }
        } cleanup{*this};
        keptOwner_ = Ptr(&owner_);
        const bool blamesEnv = kind == Kind::Resumption && owner_.dispatcher().isStopping();
        promise_->giveUp(blamesEnv ? Cause::envStopped() : Cause::waiterStopped());
        if (mayRun && kind != Kind::Event) {
            call();
        }
    }

    void onSettled(Promise& settled) noexcept override {
        if (settled.purpose() == Purpose::Stop) {
            setSource(settled.target().asSource()); // a watch follows its target's last message
        }
        owner_.postCallback(*this);
    }

    void open(Behaviour* /*object*/) override {
        if (const bool isCancelled = keptOwner_ != nullptr; isCancelled) {
            freeIfSecond();
            return;
        }
        owner_.removeCallback(*this);
        const std::unique_ptr<Envelope> self(this);
        const Scoped reacting(currentContext.isReaction, kind != Kind::Event);
        owner_.dispatcher().isKilled ? dropFunction() : call();
    }

    // It stays on the list, so that cancel() still runs it.
    void refuse(Target& /*target*/, const Cause& /*cause*/) noexcept override { freeIfSecond(); }

    Callback* earlier = nullptr; // on its endpoint's list
    Callback* later = nullptr;

protected:
    Callback(Kind what, SourceId from, Actor& owner, Ptr<Promise> promise) noexcept
        : Envelope(what, from), promise_(std::move(promise)), owner_(owner) {}

    virtual void call() = 0;
    virtual void dropFunction() noexcept = 0;

private:
    void freeIfSecond() noexcept {
        // Acquire and release: the second party frees what the first has finished with.
        if (hasFirstCome_.exchange(true, std::memory_order_acq_rel)) {
            delete this;
        }
    }

    Ptr<Promise> promise_;
    Actor& owner_;
    Ptr<Actor> keptOwner_; // once cancelled: the journey still leads through its mailbox
    std::atomic<bool> hasFirstCome_{false};
};

using CallbackList = IntrusiveList<Callback, &Callback::later, &Callback::earlier>;

// The callbacks of one endpoint that have yet to run. It locks only once it is shared.
class PendingCallbacks {
public:
    void shareBetweenThreads() noexcept { isShared_ = true; }
    bool isShared() const noexcept { return isShared_; }

    void add(Callback& callback) noexcept {
        const Locked guard(lock_, isShared_);
        list_.push(callback);
    }
    void remove(Callback& callback) noexcept {
        const Locked guard(lock_, isShared_);
        list_.remove(callback);
    }

    CallbackList take(bool sparesSignals) noexcept {
        const Locked guard(lock_, isShared_);
        CallbackList taken;
        for (CallbackList all = std::exchange(list_, {}); Callback* const each = all.pop();) {
            (sparesSignals && each->isSignal ? list_ : taken).push(*each);
        }
        return taken;
    }

    // Newest first.
    template <std::predicate<const Callback&> Filter>
    RetryingVector<Ptr<Promise>> promisesOf(const Filter& filter, std::size_t atMost = SIZE_MAX) {
        const Locked guard(lock_, isShared_);
        RetryingVector<Ptr<Promise>> found;
        for (Callback* each = list_.back(); each && found.size() < atMost; each = each->earlier) {
            if (filter(*each)) {
                found.emplace_back(&each->promise());
            }
        }
        return found;
    }

private:
    CallbackList list_;
    SpinLock lock_;
    bool isShared_ = false;
};

} // namespace missive::detail
