// How a cell waits: for a coroutine, for another library's awaitable, for room where it has
// overdrawn, for a peer that does not read its replies, and for its own concurrent handlers.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

// Returns whether the next message may be opened. If not, `awaited_` is what to listen to.
inline bool Cell::attend() noexcept {
    if (wait_ != Wait::None && awaited_->isSettled()) {
        endWait();
    }
    while (wait_ == Wait::None && !runtime().isInherited() && !pauseForRoom()) {
        if (isSuspended_) {
            isSuspended_ = false;
            runtime().isKilled ? extras_->suspended.destroyHandler()
                               : extras_->suspended.coroutine.resume();
        } else if (awaitsForeign_) {
            attendToForeignWaits();
        } else if (!advancePhase() &&
                   !(isConcurrent_ && waitForCrew(runtime().config.maxThreads - 1))) {
            needsAttention_ = isConcurrent_ || isHoldingBack_ || phase_ == Phase::Dead;
            return true;
        }
    }
    return false;
}

inline void Cell::waitFor(Ptr<Promise> promise, Wait reason,
                          const Suspension& suspension) noexcept {
    Locked guard(lock_);
    if (suspension.coroutine) {
        extras().suspended = suspension;
    }
    awaited_ = std::move(promise);
    wait_ = reason;
    guard.unlock();
    // Whoever stops the cell sets these first and takes the lock second, so one of us sees it.
    if (!isOpen() || runtime().isStopping()) [[unlikely]] {
        interruptWait();
    }
}

inline void Cell::endWait() noexcept {
    Locked guard(lock_);
    const Ptr<Promise> ended = std::move(awaited_);
    const Wait reason = std::exchange(wait_, Wait::None);
    if (reason == Wait::DeafPeer) {
        extras_->refusesTheDeaf = ended->error().has_value();
        releaseHeldBack(nullptr);
    }
    if (reason != Wait::Paused) {
        return;
    }
    const auto& error = ended->error();
    if (!error || error->code() != Errc::Timeout) {
        extras_->probeInterval = {};
    }
    if (error && error->code() == Errc::WouldDeadlock) {
        // Working off its whole backlog gives the others in the circle room to go on.
        extras_->noPauseUntil = mailbox_.status().accepted;
    }
}

// A cell that is told to stop has a bounded amount left to do, and no longer pauses or rests.
inline void Cell::interruptWait() noexcept {
    Locked guard(lock_);
    const bool ends = wait_ == Wait::Paused || wait_ == Wait::Resting ||
                      (wait_ == Wait::Suspended && runtime().isStopping()) ||
                      (wait_ == Wait::Foreign && runtime().stage != extras_->stageAtWait);
    const Ptr<Promise> promise = ends ? awaited_ : nullptr;
    guard.unlock();
    if (promise) {
        promise->giveUp(Cause::envStopped());
    }
}

inline void Cell::suspend(Promise& promise, const Suspension& suspension) noexcept {
    isSuspended_ = needsAttention_ = true;
    waitFor(Ptr(&promise), Wait::Suspended, suspension);
}

inline bool Cell::admitWait(Promise& promise) noexcept {
    if (isWindingUp()) [[unlikely]] {
        promise.giveUp(runtime().isStopping() ? Cause::envStopped() : Cause::waiterStopped());
    }
    return !isWindingUp();
}

inline ForeignWaits& Cell::foreignWaits() {
    const Locked guard(lock_);
    Ptr<ForeignWaits>& waits = extras().foreignWaits;
    if (!waits) {
        const auto postNotice = [self = Ptr(this)](ForeignWaits& queue) {
            self->notify(errand([kept = Ptr(&queue)](Cell& cell) { kept->onNotice(cell); }));
        };
        waits = retrying([&] { return make<ForeignWaits>(postNotice); });
    }
    return *waits;
}

inline void Cell::awaitForeign(Promise& release, const Suspension& suspension) noexcept {
    if (suspension.holdsMailbox()) {
        awaitsForeign_ = needsAttention_ = true;
    }
    foreignWaits().addHandler(release, suspension);
}

// Takes one step while the mailbox is held for an awaitable. At shutdownTimeout it is let go.
inline void Cell::attendToForeignWaits() noexcept {
    ForeignWaits& waits = foreignWaits();
    const Stage stage = runtime().stage;
    if (!waits.holdsMailbox()) {
        awaitsForeign_ = false;
    } else if (stage == Stage::Overdue) {
        awaitsForeign_ = false;
        if (phase_ == Phase::Starting) {
            die(Cause::envStopped());
        }
    } else {
        guarded([&] {
            if (waits.runNext(*this)) {
                return;
            }
            if (stage == Stage::Stopping) {
                waits.failCallbacks(Cause::envStopped());
            }
            const auto ready = make<Promise>(*this, Purpose::Delay);
            waits.awaitReady(*ready);
            extras_->stageAtWait = stage;
            waitFor(ready, Wait::Foreign);
        });
    }
}

// A stopping endpoint also waits for handlers that await another library without holding the
// mailbox. Returns whether there are any.
inline bool Cell::waitForForeignHandlers() noexcept {
    Locked guard(lock_);
    ForeignWaits* const waits = extras_ ? extras_->foreignWaits.get() : nullptr;
    guard.unlock();
    if (waits == nullptr || runtime().stage == Stage::Overdue || !waits->holdUntilNoneIsLeft()) {
        return false;
    }
    awaitsForeign_ = needsAttention_ = true;
    // No callback gets through the closed mailbox, and an awaitable may depend on any of them.
    CallbackList stranded = callbacks_.takeMailboxBound();
    const Scoped serving(currentContext.servesForeignAwait, true);
    cutShort(stranded, phase_ == Phase::Running || phase_ == Phase::Broken);
    return true;
}

inline void Cell::noteBlockedOn(Promise* promise) noexcept {
    if (isConcurrent_) {
        return;
    }
    if (promise != nullptr) {
        waitFor(Ptr(promise), Wait::Blocked);
    } else {
        endWait();
    }
}

inline void Cell::noteOverdraft(Target& target) {
    if (&target == this) {
        return;
    }
    const Locked guard(lock_);
    auto& overdrawn = extras().overdrawn;
    if (overdrawn.empty() || overdrawn.back().get() != &target) {
        overdrawn.emplace_back(&target);
    }
    currentContext.overdrawn = &target;
    if (!isConcurrent_) {
        hasOverdrawn_ = needsAttention_ = true;
    }
}

inline bool Cell::pauseForRoom() noexcept {
    while (hasOverdrawn_ || isConcurrent_) {
        Locked guard(lock_);
        if (extras_->overdrawn.empty()) {
            hasOverdrawn_ = false;
            break;
        }
        const Ptr<Target> target = std::move(extras_->overdrawn.back());
        extras_->overdrawn.pop_back();
        currentContext.overdrawn = nullptr;
        guard.unlock();
        if (!isOpen() || runtime().isStopping() || status().handled < extras_->noPauseUntil ||
            target->hasRoom()) {
            continue;
        }
        noteOverdraft(*target);

        // A circle may close later, when another endpoint blocks: so time out and probe again.
        using namespace std::chrono_literals;
        extras_->probeInterval = std::clamp<Duration>(2 * extras_->probeInterval, 10ms, 1s);
        const auto room = make<Promise>(*target, Purpose::Room);
        target->runtime().expireAfter(*room, {extras_->probeInterval, "a pause"});
        target->awaitRoom(*room);
        waitFor(room, Wait::Paused);
        target->chase({runtime().self.id, entry_.serial});
        return true;
    }
    return false;
}

inline Ptr<Target> Cell::inspect(Probe& probe) {
    Locked guard(lock_);
    const Ptr<Promise> promise = awaited_;
    const bool isPaused = wait_ == Wait::Paused;
    guard.unlock();
    if (!promise) {
        return successor();
    }
    const bool isHome = probe.env == runtime().self.id && probe.endpoint == entry_.serial;
    if (isHome && isPaused) {
        promise->giveUp({Errc::WouldDeadlock, {}});
    }
    const bool leadsOn = !isHome && !promise->isSettled() && &promise->target() != this;
    return Ptr(leadsOn ? &promise->target() : nullptr);
}

inline bool Cell::hasRoom() {
    const Mailbox::Status now = status();
    if (const Ptr<Cell> next = now.isClosed ? successor() : nullptr) {
        return next->hasRoom();
    }
    return now.isClosed || !now.load.reaches(capacityOf(runtime().config));
}

inline std::uint64_t Cell::progress() {
    const Ptr<Cell> next = successor();
    return (next ? *next : *this).status().handled;
}

inline void Cell::awaitRoom(Promise& promise) {
    const Ptr<Cell> next = successor();
    if (!(next ? *next : *this).mailbox_.addWaiter(promise, runtime().config)) {
        promise.succeed();
    }
}

inline bool Cell::withdraw(Promise& promise, bool recall) noexcept {
    if (promise.purpose() == Purpose::Room) {
        mailbox_.removeWaiter(promise);
    } else if (promise.purpose() == Purpose::Stop) {
        const Locked guard(lock_);
        if (extras_) {
            extras_->watchers.remove(promise);
        }
    } else {
        return promise.isAsk();
    }
    const Ptr<Cell> next = successor();
    return next && next->withdraw(promise, recall);
}

inline void Cell::openWithCare(Envelope& envelope, Receipt& receipt) noexcept {
    const bool isOver = phase_ == Phase::Dead || runtime().stage == Stage::Overdue;
    // An endpoint that peers reach has its decoders in `extras_`.
    const bool isRemote = envelope.source != nullptr;
    if (isRemote && !isOver && !extras_->refusesTheDeaf && holdBack(envelope)) {
        return;
    }
    receipt.add(envelope);
    if (isOver) {
        envelope.refuse(*this, whyGone());
    } else if (isRemote && extras_->refusesTheDeaf && envelope.source->isStalled() &&
               !envelope.isSend) {
        envelope.refuse(
            *this,
            {Errc::Overloaded, "the endpoint has stopped while earlier replies were still unread"});
    } else if (isConcurrent_ && envelope.isMessage()) {
        openAlongside(envelope);
    } else {
        open(envelope);
    }
}

// Sets aside, in order, the messages of a peer whose replies are piling up. Others go on.
inline bool Cell::holdBack(Envelope& envelope) noexcept {
    Source* const source = envelope.source;
    if (isHoldingBack_) {
        for (auto& [stalled, held] : extras_->heldBack) {
            if (stalled == source) {
                held.push(envelope);
                return true;
            }
        }
    }
    if (!source->isStalled() || !source->whenFlowing([self = Ptr(this), source] {
            self->notify(errand([source](Cell& cell) { cell.releaseHeldBack(source); }));
        })) {
        return false;
    }
    extras_->heldBack.emplace_back(source, EnvelopeList()).second.push(envelope);
    isHoldingBack_ = needsAttention_ = true;
    return true;
}

// The endpoint is stopping. Running what is held back would buffer every reply, so it waits for the
// peer; but not for so long that the endpoints after it miss the shutdown's deadline.
inline void Cell::waitForDeafPeer() noexcept {
    const RpcEnvConfig& config = runtime().config;
    const auto flowing = make<Promise>(*this, Purpose::Room);
    runtime().expireAfter(
        *flowing,
        {std::min<Duration>(config.sendTimeout, config.shutdownTimeout / 2), "sendTimeout"});
    if (!extras_->heldBack.front().first->whenFlowing([flowing] { flowing->succeed(); })) {
        flowing->succeed();
    }
    waitFor(flowing, Wait::DeafPeer);
}

// Null stands for every source.
inline void Cell::releaseHeldBack(const Source* source) noexcept {
    for (auto& [stalled, held] : extras_->heldBack) {
        if (source == nullptr || stalled == source) {
            batch_ = held.take(batch_);
        }
    }
    std::erase_if(extras_->heldBack, [](const auto& each) { return each.second.empty(); });
    isHoldingBack_ = !extras_->heldBack.empty();
}

inline void Cell::openAlongside(Envelope& letter) noexcept {
    Locked guard(lock_);
    ++extras_->crew;
    guard.unlock();
    runLater(runner(), [self = Ptr(this), &letter] {
        const Scoped context(currentContext, Context{self.get()});
        self->runtime().isKilled ? letter.refuse(*self, Cause::envStopped()) : self->open(letter);
        if (self->runtime().isInherited()) {
            return;
        }
        Locked leaving(self->lock_);
        --self->extras_->crew;
        const Ptr<Promise> waiting = self->wait_ == Wait::Crew ? self->awaited_ : nullptr;
        leaving.unlock();
        if (waiting) {
            waiting->succeed();
        }
    });
}

inline bool Cell::waitForCrew(std::size_t atMost) noexcept {
    const Locked guard(lock_);
    if (extras_->crew <= atMost) {
        return false;
    }
    awaited_ = make<Promise>(*this, Purpose::Delay);
    wait_ = Wait::Crew;
    return true;
}

} // namespace missive::detail
