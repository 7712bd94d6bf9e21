// ForeignWaits: the handlers of one endpoint that wait for awaitables of other libraries.
//
// Such a handler pauses the cell like any other. But its awaitable may be a coroutine that awaits a
// Future, or may rely on a then(), and those callbacks would wait behind the handler for ever. So
// they are signals, marked `servesForeignAwait`. So are the coroutines of other libraries that
// await a Future, since a handler may come to await any of them.
//
// A handler cannot be resumed or destroyed before its awaitable lets go of it, because that may
// still write into its frame or its object. If the object must end sooner, both are kept until
// then.
//
// Threads: the cell's turn, but the handlers of a concurrent endpoint call add() on their own.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include <missive/detail/base/function.hpp>
#include <missive/detail/base/suspension.hpp>
#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

class ForeignWaits final : public Policy {
public:
    // `warn` is called when an object ends while some of its handlers still wait.
    ForeignWaits(Cell& cell, Action warn) noexcept
        : Policy(Rank::ForeignWaits), cell_(cell), warn_(std::move(warn)) {}

    // `release` is settled when the awaitable lets go of the handler.
    void add(Promise& release, const Suspension& suspension) {
        if (suspension.holdsMailbox()) {
            isHolding_ = true;
            cell_.pause();
            while (Envelope* const callback = deferred_.pop()) {
                cell_.notify(*callback);
            }
            onInterrupt();
        }
        ++life_->handlers;
        release.listen(*new Release(*this, suspension));
    }

    bool intercept(Envelope& envelope) noexcept override {
        if (!envelope.servesForeignAwait) {
            return false;
        }
        if (cell_.hasFailed() && !isHolding_) {
            envelope.refuse(cell_, cell_.whyGone());
        } else if (life_->handlers == 0 && isWatch(envelope)) {
            // No awaitable needs it now, and it must not overtake its target's last message.
            envelope.isSignal = envelope.servesForeignAwait = false;
            cell_.notify(envelope);
        } else if (cell_.isPaused() && !isHolding_) {
            deferred_.push(envelope); // nothing may change under a handler that awaits a Future
        } else {
            const Scoped serving(currentContext.servesForeignAwait, life_->handlers > 0);
            cell_.open(envelope);
        }
        return true;
    }

    Envelope* beforeNext() noexcept override { return deferred_.pop(); }

    // At shutdownTimeout the cell goes on without the handler.
    void onInterrupt() noexcept override {
        if (isHolding_ && cell_.dispatcher().stage == Stage::Overdue) {
            letGo();
            if (cell_.isStarting()) {
                cell_.fail(Cause::envStopped());
            }
        }
    }

    bool mayFinish() noexcept override {
        if (life_->handlers == 0 || cell_.dispatcher().stage == Stage::Overdue) {
            return true;
        }
        // Only signals get through the closed mailbox, and an awaitable may depend on any callback.
        const Scoped serving(currentContext.servesForeignAwait, true);
        cell_.cancelCallbacks(true);
        return false;
    }

    bool keepsObject(std::unique_ptr<Behaviour>& object) noexcept override {
        if (life_->handlers == 0) {
            return false;
        }
        life_->object = std::move(object);
        life_ = make<Life>();
        if (!cell_.dispatcher().isKilled) {
            warn_();
        }
        return true;
    }

private:
    // The waiting handlers of one object. The last of them destroys it, if it has ended.
    struct Life final : Counted, Pooled {
        std::atomic<std::size_t> handlers{0};
        std::unique_ptr<Behaviour> object;
    };

    // Takes a handler back to its cell, or destroys it if that is too late.
    class Release final : public Envelope, public PromiseListener {
    public:
        Release(ForeignWaits& owner, const Suspension& suspension) noexcept
            : Envelope(Kind::Resumption, currentContext.source), owner_(owner), cell_(&owner.cell_),
              life_(owner.life_), suspension_(suspension) {
            isSignal = servesForeignAwait = true;
        }

        void onSettled(Promise& /*release*/) noexcept override { Ptr(cell_)->notify(*this); }

        void open(Behaviour* /*object*/) override {
            const bool isLate = life_ != owner_.life_ || cell_->dispatcher().isKilled ||
                                (suspension_.holdsMailbox() && !owner_.isHolding_);
            if (suspension_.holdsMailbox() && owner_.isHolding_) {
                owner_.letGo();
            }
            if (isLate) {
                refuse(*cell_, Cause::envStopped());
                return;
            }
            const std::unique_ptr<Envelope> self(this);
            const bool othersWait = --life_->handlers > 0;
            currentContext.servesForeignAwait = othersWait && !suspension_.holdsMailbox();
            suspension_.coroutine.resume();
        }

        void refuse(Target& /*cell*/, const Cause& /*cause*/) noexcept override {
            suspension_.destroyHandler();
            --life_->handlers;
            delete this;
        }

    private:
        ForeignWaits& owner_; // it lives as long as the cell opens envelopes
        Ptr<Cell> cell_;
        Ptr<Life> life_;
        Suspension suspension_;
    };

    static bool isWatch(const Envelope& envelope) noexcept {
        return envelope.kind == Envelope::Kind::Event &&
               static_cast<const Callback&>(envelope).promise().purpose() == Purpose::Stop;
    }

    void letGo() noexcept {
        isHolding_ = false;
        cell_.resume();
    }

    Cell& cell_;
    const Action warn_;
    Ptr<Life> life_ = make<Life>();
    EnvelopeList deferred_;
    bool isHolding_ = false; // one of the handlers has paused the cell
};

} // namespace missive::detail
