// A cell's life: its name, start, failure, restart and end.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

inline void Cell::launch(std::unique_ptr<Behaviour> behaviour, Setup setup) {
    runtime().throwIfInherited();
    if (setup.isConcurrent && (setup.runner || setup.isIsolated || setup.restart)) {
        throw RpcError(Errc::InvalidConfig, "Concurrent cannot be combined with another option");
    }
    if (setup.isIsolated) {
        setup.runner = runtime().driver->makeOwnRunner(setup.name.value_or("isolated"));
    }
    isConcurrent_ = setup.isConcurrent;
    if (setup.name || setup.runner || setup.restart || isConcurrent_) {
        extras().name = setup.name.value_or("");
        if (setup.restart) {
            extras_->restarter =
                std::make_unique<Restarter>(*setup.restart, std::move(setup.rebuild));
        }
        extras_->runner = setup.runner;
        hasOwnRunner_ = setup.runner != nullptr;
    }
    isWatched_ =
        !hasOwnRunner_ && (runtime().driver->hasThreads() || runtime().driver->isSimulated());
    isOpen_ = true;
    if (setup.decoders != nullptr) {
        extras().decoders.push_back(setup.decoders);
    }
    runtime().registry.add(*this, setup.name ? &*setup.name : nullptr, setup.hearsNetwork);
    behaviour_ = std::move(behaviour);
    if (setup.runner) {
        runtime().adopt(std::move(setup.runner));
    }
    if (!setup.hasOnStart) {
        // With nothing to start, an endpoint that has no mail yet need not run at all.
        phase_ = Phase::Running;
        needsAttention_ = isConcurrent_;
        Receipt nothing;
        if (mailbox_.settle(nothing, batch_, false, runtime().config) == Mailbox::Next::Idle) {
            return;
        }
    }
    runner().schedule(*this, When::Later);
}

inline Ptr<Cell> Cell::named(Runtime& runtime, const std::string& name) {
    Ptr<Cell> cell = runtime.registry.find(name);
    if (!cell) {
        cell = retrying([&] { return make<Cell>(runtime); });
        cell->extras().name = name;
        if (!name.starts_with(unnamedPrefix)) {
            cell->extras_->failure = {Errc::EndpointNotFound, "no endpoint has that name"};
        }
        cell->hasEnded_ = true;
        static_cast<void>(cell->mailbox_.close());
    }
    return cell;
}

inline Identity Cell::identity() const {
    return retrying([this]() -> Identity {
        Locked guard(runtime().isInherited() ? forkLock : lock_);
        std::string name = extras_ ? extras_->name : std::string();
        guard.unlock();
        if (name.empty()) {
            name = generatedName(runtime().nameKey, entry_.serial);
        }
        return {runtime().self, std::move(name)};
    });
}

inline void Cell::expose(const DecoderTable& table) {
    if (runtime().isInherited()) {
        return;
    }
    const std::string name = identity().name;
    Locked guard(lock_);
    auto& tables = extras().decoders;
    if (std::find(tables.begin(), tables.end(), &table) == tables.end()) {
        tables.push_back(&table);
    }
    extras_->name = name;
    guard.unlock();
    // Whoever sends the ref on must find it named, even if another thread got here first.
    if (name.starts_with(unnamedPrefix)) {
        runtime().registry.name(*this, name);
    }
}

inline std::vector<const DecoderTable*> Cell::decoders() const {
    const Locked guard(lock_);
    return extras_ ? extras_->decoders : std::vector<const DecoderTable*>();
}

// Whoever bears this cell's name now that it has stopped.
inline Ptr<Cell> Cell::successor() const {
    Ptr<Cell> next =
        isOpen() || runtime().isInherited() ? nullptr : runtime().registry.find(identity().name);
    return next.get() != this ? next : nullptr;
}

inline bool Cell::answersFor(Target& target) {
    return &target == this ||
           (target.isLocal() && static_cast<Cell&>(target).successor().get() == this);
}

inline Cause Cell::whyGone() const {
    const Locked guard(lock_);
    if (runtime().isStopping()) {
        return Cause::envStopped();
    }
    return extras_ && extras_->failure ? *extras_->failure
                                       : Cause{Errc::EndpointStopped, "the endpoint has stopped"};
}

[[gnu::cold, gnu::noinline]] inline void Cell::turnAway(Envelope& letter,
                                                        Mailbox::Outcome outcome) {
    if (outcome == Mailbox::Outcome::Overdrawn && letter.isSend) {
        const std::unique_ptr<Envelope> unsent(&letter);
        throw sendError(identity().uri(), letter.name(), overdrawn(runtime().config));
    }
    if (outcome == Mailbox::Outcome::Overdrawn) {
        letter.refuse(*this, overdrawn(runtime().config));
    } else if (const Ptr<Cell> next = letter.source == nullptr ? successor() : nullptr) {
        next->post(letter, false);
        noteFull(next->seemsFull());
    } else {
        Receipt receipt;
        for (Envelope* chain = &letter; chain != nullptr;) {
            Envelope& refused = takeFirst(chain);
            receipt.add(refused);
            refused.refuse(*this, whyGone());
        }
        receipt.repaySource();
    }
}

inline void Cell::stop() noexcept {
    if (runtime().isInherited()) {
        return;
    }
    isOpen_ = false;
    if (mailbox_.close()) {
        runner().schedule(*this, When::Next);
    } else {
        interruptWait();
    }
}

inline void Cell::stopBearer() noexcept {
    const Ptr<Cell> next = successor();
    (next ? *next : *this).stop();
}

inline void Cell::awaitOwnStop(Promise& promise) {
    Locked guard(lock_);
    if (!hasEnded_) {
        extras().watchers.add(promise);
        return;
    }
    guard.unlock();
    promise.fail(whyGone());
}

inline void Cell::awaitStop(Promise& promise, const std::string& /*watcher*/) {
    const Ptr<Cell> latest = isOpen() ? nullptr : runtime().registry.findUnended(identity().name);
    (latest ? *latest : *this).awaitOwnStop(promise);
}

inline void Cell::report(const std::exception_ptr& error) noexcept {
    if (runtime().isKilled) {
        return;
    }
    const char* culprit = "";
    std::exception_ptr unhandled = error;
    try {
        if (behaviour_ && behaviour_->tellError(error)) {
            return;
        }
    } catch (...) {
        culprit = "onError of ";
        unhandled = std::current_exception();
    }
    try {
        std::rethrow_exception(unhandled);
    } catch (const RpcError& thrown) {
        if (thrown.code() == Errc::EnvStopped && runtime().isStopping()) {
            return; // the ordinary end of a handler that was waiting
        }
    } catch (...) { // NOLINT(bugprone-empty-catch): logged below
    }
    runtime().reporter.uncaught(unhandled,
                                {culprit, identity().uri(), " threw: ", textOf(unhandled)});
}

// Only notes what must follow: the code that threw may still be on the stack.
[[gnu::cold]] inline void Cell::fault(const std::exception_ptr& error) noexcept {
    if (runtime().isInherited()) {
        return;
    }
    Locked guard(lock_);
    const Restarter* const restarter = extras_ ? extras_->restarter.get() : nullptr;
    guard.unlock();
    if (phase_ == Phase::Starting) {
        phase_ = Phase::FailedToStart;
        if (restarter == nullptr || !restarter->hasRestarted() || runtime().isStopping()) {
            die({Errc::EndpointStopped, join({"its onStart threw: ", textOf(error)})});
        }
    } else if (phase_ == Phase::Running && restarter != nullptr) {
        phase_ = Phase::Broken;
        needsAttention_ = true;
    }
    report(error);
}

// Stops for good, refusing what is queued.
inline void Cell::die(Cause cause) noexcept {
    Locked guard(lock_);
    extras().failure = std::move(cause);
    guard.unlock();
    phase_ = Phase::Dead;
    stop();
}

// Takes one step towards running. Returns false if there is none to take.
inline bool Cell::advancePhase() noexcept {
    if (phase_ == Phase::Unstarted && runtime().isKilled) {
        die(Cause::envStopped());
    } else if (phase_ == Phase::Unstarted) {
        phase_ = Phase::Starting;
        guarded([&] {
            if (!behaviour_) {
                behaviour_ = extras_->restarter->build(*this);
            }
            behaviour_->start();
        });
    } else if (phase_ == Phase::Starting) {
        phase_ = Phase::Running;
    } else if (phase_ == Phase::Broken || phase_ == Phase::FailedToStart) {
        recover();
    } else {
        return false;
    }
    return true;
}

inline void Cell::recover() noexcept {
    endLife();
    if (runtime().isInherited()) {
        return;
    }
    Restarter& restarter = *extras_->restarter;
    if (const auto backoff = restarter.nextBackoff(runtime().driver->now())) {
        phase_ = Phase::Unstarted;
        waitFor(delayFor(*this, *backoff), Wait::Resting);
    } else {
        die({Errc::EndpointStopped,
             join({"it kept failing after maxRestarts (", restarter.maxRestarts(), ")"})});
    }
}

inline void Cell::cutShort(CallbackList& callbacks, bool mayRun) noexcept {
    while (Callback* const callback = runtime().isInherited() ? nullptr : callbacks.pop()) {
        guarded([&] { callback->cutShort(mayRun); });
    }
}

// Ends the user's object: pending callbacks, onStop, destructor. Without a start, only the last.
inline void Cell::endLife() noexcept {
    const Phase last = std::exchange(phase_, Phase::WindingUp);
    const bool hasStarted =
        (last == Phase::Running || last == Phase::Broken) && !runtime().isKilled;
    cutShort(callbacks_, hasStarted);
    if (runtime().isInherited()) {
        return;
    }
    if (hasStarted) {
        guarded([&] { behaviour_->stop(); });
        if (runtime().isInherited()) {
            return;
        }
    }
    Locked guard(lock_);
    const Ptr<ForeignWaits> waits = extras_ ? std::move(extras_->foreignWaits) : nullptr;
    guard.unlock();
    if (waits && waits->close(std::move(behaviour_)) > 0) {
        runtime().reporter.warn(Topic::Handlers,
                                {identity().uri(), " has ended while a handler waits for another "
                                                   "library's awaitable; it will not be resumed"});
    }
    behaviour_.reset();
}

// The mailbox is closed and empty.
inline void Cell::finish() noexcept {
    if (isHoldingBack_) {
        waitForDeafPeer();
        awaited_->listen(*this);
        return;
    }
    if (isConcurrent_ && waitForCrew(0)) {
        awaited_->listen(*this);
        return;
    }
    if (waitForForeignHandlers()) {
        if (!runtime().isInherited()) {
            runner().schedule(*this, When::Later);
        }
        return;
    }
    endLife();
    if (runtime().isInherited()) {
        return;
    }

    // Whatever might hold a ref to this cell goes now, or the two would keep each other alive.
    Extras dropped;
    Locked guard(lock_);
    hasEnded_ = true;
    if (extras_) {
        dropped.name = extras_->name;
        std::swap(dropped.watchers, extras_->watchers);
        std::swap(dropped.overdrawn, extras_->overdrawn);
        std::swap(dropped.restarter, extras_->restarter);
    }
    guard.unlock();
    dropped.restarter.reset();
    if (hasOwnRunner_) {
        runtime().retire(runner());
    }
    if (!dropped.watchers.empty()) {
        Cause cause = whyGone();
        cause.code = Errc::EndpointStopped;
        dropped.watchers.failAll(cause);
    }
    runtime().registry.remove(*this, dropped.name, mailbox_.status().handled);
}

} // namespace missive::detail
