// ForeignWaits: the handlers of one endpoint that wait for awaitables of other libraries.
//
// Such a handler holds the mailbox like any other. But its awaitable may be a coroutine that awaits
// a Future, or may rely on a then(), and those callbacks would wait behind the handler for ever. So
// they are queued here instead of in the mailbox, and run in the endpoint's turn even while it is
// held. So are the coroutines of other libraries that await a Future, since a handler may come to
// await any of them.
//
// A handler cannot be resumed or destroyed before its awaitable lets go of it, because that may
// still write into its frame or its endpoint. If the endpoint must end sooner, both are kept here.
//
// Threads: any may add. The rest is for the endpoint's own turn.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/dispatch/callback.hpp>
#include <missive/detail/dispatch/context.hpp>
#include <missive/detail/dispatch/suspension.hpp>

namespace missive::detail {

class ForeignWaits final : public Counted {
public:
    // Puts something into the mailbox that calls onNotice().
    using PostNotice = std::function<void(ForeignWaits&)>;

    explicit ForeignWaits(PostNotice postNotice) : postNotice_(std::move(postNotice)) {}

    void addCallback(Callback& callback) {
        callback.bypassesMailbox = true;
        add({Ptr(&callback.promise()), &callback, {}});
    }

    // `release` is settled when the awaitable lets go of the handler.
    void addHandler(Promise& release, const Suspension& suspension) {
        add({Ptr(&release), nullptr, suspension});
    }

    bool holdsMailbox() const noexcept {
        const Locked guard(lock_);
        return isHolding();
    }

    // The endpoint is stopping. Returns whether there is a handler to wait for.
    bool holdUntilNoneIsLeft() noexcept {
        const Locked guard(lock_);
        isStopping_ = true;
        return isHolding();
    }

    void onNotice(Actor& actor) {
        Locked guard(lock_);
        --notices_;
        guard.unlock();
        runNext(actor);
    }

    // Returns false if nothing is ready. Throws what a callback throws.
    bool runNext(Actor& actor) {
        Entries taken;
        Locked guard(lock_);
        if (ready_.empty()) {
            return false;
        }
        taken.splice(taken.end(), ready_, ready_.begin());
        const Entry& entry = taken.front();
        handlers_ -= entry.callback == nullptr ? 1 : 0;
        hasHolder_ = hasHolder_ && !entry.suspension.holdsMailbox();
        const Scoped serving(currentContext.servesForeignAwait,
                             !entry.suspension.holdsMailbox() && (handlers_ > 0 || isStopping_));
        guard.unlock();
        announce();
        entry.callback != nullptr ? entry.callback->open(actor)
                                  : entry.suspension.coroutine.resume();
        return true;
    }

    // While the mailbox is held: settles the promise once something is ready.
    void awaitReady(Promise& promise) noexcept {
        Ptr<Promise> waiter(&promise);
        Locked guard(lock_);
        std::swap(waiter_, waiter);
        guard.unlock();
        announce();
    }

    // Spares timers and watches: a failed timer never calls its function, which an awaitable may
    // need in order to resume its handler.
    void failCallbacks(const Cause& cause) const {
        RetryingVector<Ptr<Promise>> promises;
        Locked guard(lock_);
        for (const Entry& entry : pending_) {
            if (entry.callback != nullptr && !entry.callback->isTimerOrWatch()) {
                promises.push_back(entry.promise);
            }
        }
        guard.unlock();
        for (const Ptr<Promise>& promise : promises) {
            promise->giveUp(cause);
        }
    }

    // Nothing runs from now on. The endpoint's object is destroyed after the last handler.
    // Returns how many handlers never got to their end.
    std::size_t close(std::unique_ptr<Behaviour> behaviour) noexcept {
        Locked guard(lock_);
        isClosed_ = true;
        const std::size_t abandoned = handlers_;
        if (abandoned > 0) {
            behaviour_ = std::move(behaviour);
        }
        const Entries ready = std::exchange(ready_, {});
        guard.unlock();
        discard(ready);
        return abandoned;
    }

private:
    struct Entry {
        Ptr<Promise> promise;
        Callback* callback; // null for a handler
        Suspension suspension;
    };
    using Entries = RetryingList<Entry>;

    bool isHolding() const noexcept { return hasHolder_ || (isStopping_ && handlers_ > 0); }

    void add(const Entry& entry) {
        Entries added{entry};
        const auto place = added.begin();
        Locked guard(lock_);
        pending_.splice(pending_.end(), added);
        handlers_ += entry.callback == nullptr ? 1 : 0;
        hasHolder_ = hasHolder_ || entry.suspension.holdsMailbox();
        guard.unlock();
        entry.promise->whenSettled(
            [self = Ptr(this), place](Promise& /*settled*/) { self->makeReady(place); });
    }

    void makeReady(Entries::iterator place) noexcept {
        Entries late;
        Locked guard(lock_);
        Entries& queue = isClosed_ ? late : ready_;
        queue.splice(queue.end(), pending_, place);
        guard.unlock();
        late.empty() ? announce() : discard(late);
    }

    // Wakes the turn if the mailbox is held. Otherwise each ready entry gets a place in it.
    void announce() noexcept {
        Locked guard(lock_);
        const Ptr<Promise> waiter = ready_.empty() ? nullptr : std::move(waiter_);
        std::size_t missing =
            isHolding() || ready_.size() < notices_ ? 0 : ready_.size() - notices_;
        notices_ += missing;
        guard.unlock();
        if (waiter) {
            waiter->succeed();
        }
        for (; missing > 0; --missing) {
            postNotice_(*this);
        }
    }

    void discard(const Entries& entries) noexcept {
        for (const Entry& entry : entries) {
            if (entry.callback != nullptr) {
                entry.callback->refuse(entry.promise->target(), Cause::waiterStopped());
                continue;
            }
            entry.suspension.destroyHandler();
            Locked guard(lock_);
            const std::unique_ptr<Behaviour> last =
                --handlers_ == 0 ? std::move(behaviour_) : nullptr;
            guard.unlock();
        }
    }

    const PostNotice postNotice_;

    mutable SpinLock lock_; // guards the rest
    Entries pending_;
    Entries ready_;
    std::size_t handlers_ = 0; // pending or ready
    std::size_t notices_ = 0;  // posted and not yet opened
    bool hasHolder_ = false;   // one of the handlers holds the mailbox
    bool isStopping_ = false;
    bool isClosed_ = false;
    Ptr<Promise> waiter_;
    std::unique_ptr<Behaviour> behaviour_; // once closed
};

} // namespace missive::detail
