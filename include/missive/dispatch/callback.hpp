// Callback: an endpoint's reaction to a promise, such as a `then`, a timer or a watch.
//
// It is on its endpoint's list until it runs, and travels through the mailbox once the promise is
// settled. An endpoint that ends cannot wait for that: it runs or drops what is on its list, and
// leaves a husk. Whichever comes second, that or the end of the journey, frees the callback.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include <missive/dispatch/envelope.hpp>
#include <missive/dispatch/promise.hpp>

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

    // Takes the callback out of the endpoint's life.
    void cutShort(Target& owner, bool mayRun) {
        const struct Husk {
            Callback& self;
            ~Husk() {
                self.dropFunction();
                self.letGo();
            }
        } husk{*this};
        owner_ = Ptr(&owner);
        promise_->giveUp(fate_ == IfCutShort::Resume && owner.runtime().isStopping()
                             ? Cause::envStopped()
                             : Cause::waiterStopped());
        if (mayRun && fate_ != IfCutShort::Drop) {
            call();
        }
    }

    void refuse(Target& /*target*/, const Cause& /*cause*/) noexcept override { letGo(); }

protected:
    Callback(Ptr<Promise> promise, IfCutShort fate) noexcept
        : fate_(fate), promise_(std::move(promise)) {}

    virtual void call() = 0;
    virtual void dropFunction() noexcept = 0;

    bool isHusk() const noexcept { return static_cast<bool>(owner_); }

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
    Ptr<Target> owner_; // a husk still has to be handed to its mailbox
};

// A ring, oldest first.
class CallbackList {
public:
    void add(Callback& callback) noexcept {
        if (first_ == nullptr) {
            first_ = &callback;
            return;
        }
        callback.later_ = first_;
        callback.earlier_ = std::exchange(first_->earlier_, &callback);
        callback.earlier_->later_ = &callback;
    }

    void remove(Callback& callback) noexcept {
        callback.earlier_->later_ = callback.later_;
        callback.later_->earlier_ = callback.earlier_;
        if (first_ == &callback) {
            first_ = callback.later_ != &callback ? callback.later_ : nullptr;
        }
    }

    Callback* pop() noexcept {
        Callback* const first = first_;
        if (first != nullptr) {
            remove(*first);
        }
        return first;
    }

private:
    Callback* first_ = nullptr;
};

} // namespace missive::detail
