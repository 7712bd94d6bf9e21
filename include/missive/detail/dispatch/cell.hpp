// Cell: one endpoint with its mailbox.
//
// A cell runs in turns. Between two messages it may have something else to attend to: starting,
// waiting for a coroutine or for room, restarting. To wait, it keeps its claim on the mailbox and
// listens to a promise, so nothing else runs meanwhile and no thread is held.
//
// This file is the path of a message; cell_lifecycle.hpp and cell_waiting.hpp hold the rest.
//
// Threads: the first group of members is for anyone, the second for the endpoint's own turn.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/dispatch/callback_list.hpp>
#include <missive/detail/dispatch/mailbox.hpp>
#include <missive/detail/dispatch/turn_limit.hpp>
#include <missive/detail/env/runtime.hpp>
#include <missive/detail/policies/foreign_waits.hpp>
#include <missive/detail/policies/restarter.hpp>

namespace missive::detail {

class Cell final : public Actor, private Job, private PromiseListener {
public:
    explicit Cell(Runtime& runtime) noexcept : Actor(runtime) {}

    inline void launch(std::unique_ptr<Behaviour> behaviour, Setup setup) override;

    // The endpoint of that name, or else a stand-in that forwards to whichever comes to bear it.
    static Ptr<Cell> named(Runtime& runtime, const std::string& name);

    void post(Envelope& letter, bool isStream) override {
        const bool isLocal = letter.source == nullptr;
        const auto [outcome, isFull] = mailbox_.push(letter, runtime().config, isStream);
        if (isLocal) {
            noteFull(isFull);
        }
        if (outcome == Mailbox::Outcome::Claimed) {
            wakeWith(letter);
        } else if (outcome != Mailbox::Outcome::Queued) [[unlikely]] {
            turnAway(letter, outcome);
        }
    }

    // Like post(), for anything that is no message. It touches nothing once the envelope is out of
    // its hands, since by then the cell may be gone.
    void notify(Envelope& envelope) noexcept {
        const Mailbox::Outcome outcome = mailbox_.push(envelope, runtime().config, false).outcome;
        if (outcome == Mailbox::Outcome::Claimed) {
            wakeWith(envelope);
        } else if (outcome == Mailbox::Outcome::Closed) {
            envelope.refuse(*this, {Errc::EndpointStopped, {}});
        }
    }

    // Whoever settles a promise keeps its env alive, but not another's driver or a cell's own
    // runner, which it is about to call.
    Ptr<Cell> keepAliveFor(const Promise& promise) noexcept {
        return Ptr(hasOwnRunner_ || &runtime() != &promise.target().runtime() ? this : nullptr);
    }

    void callBack(Callback& callback) noexcept override {
        const Ptr<Cell> alive = keepAliveFor(callback.promise());
        notify(callback);
    }

    inline void stop() noexcept override;
    inline void stopBearer() noexcept override;
    void interruptWait() noexcept;
    void releaseSenders() noexcept { mailbox_.releaseWaiters(); }
    bool isOpen() const noexcept override { return isOpen_; }
    bool answersFor(Target& target);
    Mailbox::Status status() const noexcept { return mailbox_.status(); }
    Cause whyGone() const;

    // Lets peers reach the endpoint with the messages in `table`.
    void expose(const DecoderTable& table);
    std::vector<const DecoderTable*> decoders() const;

    inline Identity identity() const override;
    Peer peer() const override { return Retrying<Peer>(runtime().self); }
    inline bool hasRoom() override;
    inline std::uint64_t progress() override;
    inline void awaitRoom(Promise& promise) override;
    inline void awaitStop(Promise& promise, const std::string& watcher) override;
    inline bool withdraw(Promise& promise, bool recall) noexcept override;
    inline Ptr<Target> inspect(Probe& probe) override;

    // The endpoint's own turn.

    bool holdsMailboxToAwait() const noexcept override {
        return !isConcurrent_ || phase_ == Phase::Starting;
    }
    bool isWindingUp() const noexcept { return phase_ == Phase::WindingUp; }

    inline void fault(const std::exception_ptr& error) noexcept override;
    inline void noteOverdraft(Target& target) override;

    // A coroutine handler waits, and holds the mailbox.
    void suspend(Promise& promise, const Suspension& suspension) noexcept;
    inline bool admitWait(Promise& promise) noexcept override;
    inline void awaitForeign(Promise& release, const Suspension& suspension) noexcept override;

    // A handler waits on its thread; null when it has finished waiting.
    void noteBlockedOn(Promise* promise) noexcept;

    void expect(Callback& callback) noexcept override {
        if (isWindingUp()) [[unlikely]] {
            callback.turnDown();
            return;
        }
        {
            const Locked guard(lock_, isConcurrent_);
            callbacks_.add(callback);
        }
        // A coroutine that leaves the mailbox free may be what a later handler comes to await.
        if (currentContext.servesForeignAwait ||
            (callback.resumesCoroutine() && holdsMailboxToAwait())) [[unlikely]] {
            foreignWaits().addCallback(callback);
        } else {
            callback.promise().listen(callback);
        }
    }
    void forget(Callback& callback) noexcept override {
        const Locked guard(lock_, isConcurrent_);
        callbacks_.remove(callback);
    }

private:
    enum class Phase : std::uint8_t {
        Unstarted,
        Starting,
        FailedToStart,
        Running,
        Broken,
        WindingUp,
        Dead,
    };
    enum class Wait : std::uint8_t {
        None,
        Blocked,
        Suspended,
        Paused,
        Resting,
        Crew,
        DeafPeer,
        Foreign,
    };

    // What few endpoints need, kept apart so that the others stay small.
    struct Extras : Pooled {
        Retrying<std::string> name;
        std::optional<Cause> failure;
        PromiseSet watchers;
        std::vector<const DecoderTable*> decoders;
        RetryingVector<Ptr<Target>> overdrawn;
        std::size_t crew = 0; // concurrent handlers under way
        Ptr<ForeignWaits> foreignWaits;

        // These are for the turn alone, and need no lock.
        std::shared_ptr<Runner> runner;
        std::unique_ptr<Restarter> restarter;
        RetryingVector<std::pair<Source*, EnvelopeList>> heldBack;
        Suspension suspended;
        bool refusesTheDeaf = false;
        Stage stageAtWait = Stage::Running; // others read it, under lock_, during Wait::Foreign
        std::uint64_t noPauseUntil = 0;
        Duration probeInterval{};
    };

    Runner& runner() const noexcept { return hasOwnRunner_ ? *extras_->runner : *runtime().driver; }

    void wakeWith(Envelope& envelope) noexcept {
        envelope.next = nullptr;
        batch_ = &envelope;
        runner().schedule(*this, When::Next);
    }

    bool isBehind() const noexcept override { return seemsFull(); }

    void run(const YieldFlag& shouldYield) noexcept override {
        const Scoped context(currentContext, Context{this});
        const Runtime& shared = runtime();
        TurnLimit limit(shared.config, isStreamedTo_, isWatched_, shouldYield);
        Receipt receipt;
        // Any of the user's code may fork. In the child, the turn then ends without a trace.
        while (!shared.isInherited()) {
            bool isReady = !needsAttention_ || attend();
            while (isReady && batch_ != nullptr) {
                Envelope& envelope = takeFirst(batch_);
                const std::size_t bytes = envelope.bytes;
                if (isStreamedTo_) {
                    prefetchBeyond(envelope);
                }
                if (needsAttention_ || shared.stage == Stage::Overdue ||
                    (envelope.source != nullptr && envelope.source->isStalled())) [[unlikely]] {
                    openWithCare(envelope, receipt);
                } else {
                    receipt.add(envelope);
                    open(envelope);
                }
                isReady = !shared.isInherited() && (!needsAttention_ || attend());
                limit.count(bytes);
                if (limit.isReached()) {
                    break;
                }
            }
            if (shared.isInherited()) [[unlikely]] {
                return;
            }
            receipt.repaySource();
            const bool batchIsSpent = batch_ == nullptr;
            const Mailbox::Next next = mailbox_.settle(receipt, batch_, !isReady, shared.config);
            if (next == Mailbox::Next::Idle) {
                return;
            }
            if (!isReady) {
                awaited_->listen(*this);
                return;
            }
            if (next == Mailbox::Next::Finish) {
                finish();
                return;
            }
            if (batchIsSpent || next == Mailbox::Next::CatchUp) {
                isStreamedTo_ = next != Mailbox::Next::Continue;
            }
            if (next == Mailbox::Next::Gather && !limit.isSpent()) {
                runner().schedule(*this, When::AfterALull);
                return;
            }
            if (limit.isReached()) {
                runner().schedule(*this,
                                  next == Mailbox::Next::CatchUp ? When::Urgent : When::Later);
                return;
            }
        }
    }

    // A sender's letters tend to lie at even steps, so the chain need not be followed miss by miss.
    static void prefetchBeyond(const Envelope& envelope) noexcept {
        const auto here = reinterpret_cast<std::uintptr_t>(&envelope);
        const std::uintptr_t step = reinterpret_cast<std::uintptr_t>(envelope.next) - here;
        constexpr std::uintptr_t longestStep = 256; // either way
        if (step + longestStep <= 2 * longestStep) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr): a guess, never dereferenced
            __builtin_prefetch(reinterpret_cast<const void*>(here + 24 * step));
        }
    }

    void open(Envelope& envelope) noexcept {
        guarded([&] { envelope.open(*this); });
    }

    template <class F>
    void guarded(const F& userCode) noexcept {
        try {
            userCode();
        } catch (...) {
            fault(std::current_exception());
        }
    }

    void onSettled(Promise& promise) noexcept override {
        const Ptr<Cell> alive = keepAliveFor(promise);
        runner().schedule(*this, When::Next);
    }

    // Call with lock_ held. Once the turn has called it, it may use `extras_` directly.
    Extras& extras() {
        if (!extras_) {
            extras_ = std::make_unique<Extras>();
        }
        return *extras_;
    }

    // cell_lifecycle.hpp
    void turnAway(Envelope& letter, Mailbox::Outcome outcome);
    Ptr<Cell> successor() const;
    void awaitOwnStop(Promise& promise);
    bool advancePhase() noexcept;
    void report(const std::exception_ptr& error) noexcept;
    void recover() noexcept;
    void die(Cause cause) noexcept;
    void cutShort(CallbackList& callbacks, bool mayRun) noexcept;
    void endLife() noexcept;
    void finish() noexcept;

    // cell_waiting.hpp
    bool attend() noexcept;
    void waitFor(Ptr<Promise> promise, Wait reason, const Suspension& suspension = {}) noexcept;
    void endWait() noexcept;
    ForeignWaits& foreignWaits();
    void attendToForeignWaits() noexcept;
    bool waitForForeignHandlers() noexcept;
    bool pauseForRoom() noexcept;
    bool waitForCrew(std::size_t atMost) noexcept;
    void openWithCare(Envelope& envelope, Receipt& receipt) noexcept;
    bool holdBack(Envelope& envelope) noexcept;
    void releaseHeldBack(const Source* source) noexcept;
    void waitForDeafPeer() noexcept;
    void openAlongside(Envelope& letter) noexcept;

    // Senders write the mailbox, and a turn its last few members, for every message. The rarely
    // used ones in between keep the two off each other's cache line.
    Mailbox mailbox_;

    friend class Registry<Cell>;
    RegistryEntry<Cell> entry_;
    std::unique_ptr<Extras> extras_;
    Ptr<Promise> awaited_;

    CallbackList callbacks_;
    Envelope* batch_ = nullptr; // taken from the mailbox, not yet opened
    mutable SpinLock lock_;     // guards extras_, awaited_ and wait_ against other threads
    Wait wait_ = Wait::None;
    Phase phase_ = Phase::Unstarted;
    Relaxed<bool> isOpen_;
    bool hasEnded_ = false; // under lock_: too late to watch
    bool isConcurrent_ = false;
    bool hasOwnRunner_ = false;
    bool needsAttention_ : 1 = true; // these are the turn's alone
    bool hasOverdrawn_ : 1 = false;
    bool isHoldingBack_ : 1 = false;
    bool isSuspended_ : 1 = false;
    bool awaitsForeign_ : 1 = false;
    bool isStreamedTo_ : 1 = false;
    bool isWatched_ : 1 = false;
};

inline Cell* currentCell() noexcept {
    return static_cast<Cell*>(currentContext.actor);
}

enum class IfRefused : std::uint8_t { Drop, StopCell };

// An envelope that calls `function(cell)`.
template <IfRefused Fate = IfRefused::Drop, class F>
Envelope& errand(F function) {
    struct Errand final : Envelope {
        explicit Errand(F&& f) : body(std::move(f)) {}
        void open(Actor& actor) override {
            const std::unique_ptr<Errand> self(this);
            body(static_cast<Cell&>(actor));
        }
        void refuse(Target& cell, const Cause& /*cause*/) noexcept override {
            const std::unique_ptr<Errand> self(this);
            if (Fate == IfRefused::StopCell) {
                static_cast<Cell&>(cell).stop();
            }
        }
        F body;
    };
    return *new Errand(std::move(function));
}

} // namespace missive::detail
