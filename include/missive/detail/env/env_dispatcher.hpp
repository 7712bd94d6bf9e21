// EnvDispatcher: the dispatcher of an env. It admits sends and asks, and lets their callers wait.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>
#include <missive/detail/dispatch/cell_lifecycle.hpp>
#include <missive/detail/dispatch/cell_waiting.hpp>
#include <missive/detail/dispatch/resumption.hpp>

namespace missive::detail {

// Unwinds a handler that was blocked when its env was killed. It is no std::exception, so that the
// handler does not take it for a failed wait and carry on.
struct Killed {};

class EnvDispatcher final : public Runtime {
public:
    using Runtime::Runtime;

    Ptr<Actor> makeActor() override { return make<Cell>(*this); }

    void deadLetter(Target& target, const MessageType& type, const Cause& cause) override {
        reportDeadLetters(*this, target.identity().uri(), type.name, cause);
    }

    [[gnu::cold]] void waitForRoom(Target& target, const MessageType& type) override {
        while (mayBlock() && !isStopping() && !target.hasRoom()) {
            const std::uint64_t before = target.progress();
            const auto room = make<Promise>(target, Purpose::Room);
            expireAfter(*room, {config.sendTimeout, "sendTimeout"});
            target.awaitRoom(*room);
            if (isStopping()) {
                room->giveUp(Cause::envStopped()); // too late to be released with the others
            }
            block(*room);
            const auto& error = room->error();
            if (error && error->code() == Errc::Timeout && target.progress() == before) {
                throw sendError(target.identity().uri(), type.name,
                                {Errc::Overloaded,
                                 join({"it is at its mailboxCapacity or mailboxBytes, and made no "
                                       "progress within ",
                                       config.sendTimeout, " (sendTimeout)"})});
            }
        }
    }

    bool admitAsk(Promise& promise, const Timeout* timeout, bool willBlock) override {
        if (isRefusingCaller()) [[unlikely]] {
            promise.fail(Cause::envStopped());
        } else if (const char* const risk = willBlock ? blockingRisk(promise) : nullptr) {
            promise.fail({Errc::WouldDeadlock, risk});
        } else {
            expireAfter(promise,
                        timeout != nullptr ? *timeout : Timeout{config.askTimeout, "askTimeout"});
        }
        return !promise.isSettled();
    }

    void block(Promise& promise) override {
        if (promise.isSettled() || promise.failIfInherited()) {
            return;
        }
        if (const char* const risk = blockingRisk(promise)) {
            promise.giveUp({Errc::WouldDeadlock, risk});
            return;
        }
        Cell* const cell = currentCell();
        const bool isLiveHandler = cell != nullptr && !cell->runtime().isKilled;
        if (cell != nullptr) {
            cell->noteBlockedOn(&promise);
        }
        {
            const Scoped outside(currentContext, Context{});
            driver->block(promise);
        }
        if (cell != nullptr) {
            cell->noteBlockedOn(nullptr);
        }
        if (isLiveHandler && cell->runtime().isKilled) {
            throw Killed();
        }
    }

    bool suspend(Promise& promise, const Suspension& suspension) override {
        Cell* const cell = currentCell();
        if (cell == nullptr) {
            callBackOnWorker(Ptr(&promise), [suspension](const Promise& settled) {
                if (!settled.hasLostAwaiter) {
                    suspension.coroutine.resume();
                }
            });
        } else if (!cell->admitWait(promise)) {
            return false;
        } else if (!suspension.holdsMailbox()) {
            cell->expect(*new Resumption(*cell, promise, suspension));
        } else if (const char* const risk = deadlockRisk(promise)) {
            promise.giveUp({Errc::WouldDeadlock, risk});
            return false;
        } else {
            cell->suspend(promise, suspension);
        }
        return true;
    }

    Ptr<Promise> delayUntil(Target& owner, TimePoint deadline) override {
        auto promise = make<Promise>(owner, Purpose::Delay);
        if (!promise->failIfInherited()) {
            promise->prepareToArm("");
            alarms.armAt(*promise, deadline);
        }
        return promise;
    }

    void runOnWorker(Job& job) noexcept override {
        isInherited() ? job.run(YieldFlag()) : driver->schedule(job, When::InTurn);
    }

    void reportUncaught(const std::exception_ptr& error) noexcept override {
        reporter.uncaught(error, {"a then() callback threw: ", textOf(error)});
    }

    void bookOutcome(Promise& promise) noexcept override {
        alarms.disarm(promise);
        if (const auto& error = promise.error(); error && promise.isAsk()) {
            ++failedAsks;
            timedOutAsks += error->code() == Errc::Timeout ? 1 : 0;
        }
    }

    void expire(Promise& promise, bool isCancelled) noexcept override {
        if (isCancelled) {
            promise.giveUp(Cause::envStopped());
        } else if (promise.purpose() == Purpose::Delay) {
            promise.succeed();
        } else {
            promise.giveUp({Errc::Timeout, join({"no reply within ", promise.delay(), " (",
                                                 promise.setting(), ")"})});
        }
    }

    [[gnu::cold]] void fail(Promise& promise, const Cause& cause) noexcept override {
        if (promise.isSettled()) {
            return;
        }
        if (isInherited()) {
            // What was under way at the fork goes on in the parent.
            promise.failInChild({Errc::EnvStopped, subjectOf(promise), Cause::inherited().text,
                                 promise.isAsk() && promise.isInherited()});
        } else {
            promise.failWith(
                {cause.code, subjectOf(promise), printable(cause.text), cause.mayHaveRun});
        }
    }

private:
    [[gnu::cold]] bool admitLateSend(Target& target, const MessageType& type) override {
        const bool isRefused = isRefusingCaller();
        if (isRefused) {
            deadLetter(target, type, isInherited() ? Cause::inherited() : Cause::envStopped());
        }
        return !isRefused;
    }

    // Shutdown refuses new work, except from the handlers that it is draining.
    bool isRefusingCaller() const noexcept {
        return isStopping() &&
               (isInherited() || currentCell() == nullptr || &currentCell()->runtime() != this);
    }

    bool mayBlock() const noexcept { return currentContext.mayBlock && driver->mayBlock(); }

    // Why the caller must not wait for the promise, or null.
    static const char* deadlockRisk(const Promise& promise) {
        Cell* const cell = currentCell();
        return cell != nullptr && promise.isAsk() && cell->answersFor(promise.target())
                   ? "an endpoint cannot wait for its own reply; use then()"
                   : nullptr;
    }
    const char* blockingRisk(const Promise& promise) const {
        return mayBlock()
                   ? deadlockRisk(promise)
                   : "a hook or the env's own event loop cannot block; use then() or asyncAsk()";
    }

    static std::string subjectOf(const Promise& promise) {
        const std::string uri = promise.target().identity().uri();
        if (promise.message != nullptr) {
            return join({"asking ", promise.message->name, " of ", uri, " failed"});
        }
        return join({promise.purpose() == Purpose::Stop ? "lost " : "waiting on ", uri});
    }
};

} // namespace missive::detail
