// EnvDispatcher: the dispatcher of an env. It admits sends and asks, and lets their callers wait.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include <missive/detail/runtime/local_endpoint.hpp>
#include <missive/detail/runtime/resumption.hpp>
#include <missive/detail/typed/callbacks.hpp>

namespace missive::detail {

// Unwinds a handler that was blocked when its env was killed. It is no std::exception, so that the
// handler does not take it for a failed wait and carry on.
struct Killed {};

class EnvDispatcher final : public Runtime {
public:
    using Runtime::Runtime;
    [[gnu::cold]] ~EnvDispatcher() override = default;

    [[gnu::noinline]] Ptr<Actor> makeActor() override { return make<LocalEndpoint>(*this); }

    void launch(Actor& actor, std::unique_ptr<Behaviour> object, Setup&& setup) override {
        static_cast<LocalEndpoint&>(actor).setUp(std::move(object), std::move(setup));
    }

    void stop(Actor& actor) noexcept override {
        static_cast<Actor&>(*LocalEndpoint::resolve(actor)).stop();
    }

    // A stopped endpoint takes no room: what it is sent becomes a dead letter.
    bool isFull(Target& target) override {
        if (isInherited()) {
            return false;
        }
        const Ptr<Target> reached = LocalEndpoint::resolve(target);
        return (!reached->isLocal() || static_cast<Actor&>(*reached).isOpen()) &&
               reached->fill() >= 1;
    }

    [[gnu::cold]] Ptr<Promise> watch(Target& target, const std::string& watcher) override {
        const bool hasStopped =
            target.isLocal() && !static_cast<Actor&>(target).isOpen() && !isInherited();
        const Ptr<Target> latest = hasStopped ? registry.find(target.identity().name) : nullptr;
        auto end = make<Promise>(latest ? *latest : target, Purpose::Stop);
        if (!end->failIfInherited()) {
            end->target().awaitStop(*end, watcher);
        }
        return end;
    }

    [[gnu::cold]] void deadLetter(Target& target, const MessageType& type,
                                  const Cause& cause) override {
        reportDeadLetters(*this, target.identity().uri(), type.name, cause);
    }

    [[gnu::cold]] void waitForRoom(Target& target, const MessageType& type) override {
        while (mayBlock() && !isStopping() && isFull(target)) {
            const Ptr<Target> full = LocalEndpoint::resolve(target);
            const std::uint64_t before = full->progress();
            const auto room = make<HoldQueue::Entry>(*full, std::nullopt);
            expireAfter(*room, {config.sendTimeout, "sendTimeout"});
            full->holds().add(*room, plainThreads);
            if (isStopping()) {
                room->giveUp(Cause::envStopped()); // too late to be released with the others
            }
            const struct Leaver { // block() may throw
                HoldQueue& queue;
                HoldQueue::Entry& entry;
                ~Leaver() { queue.remove(entry); }
            } leaver{full->holds(), *room};
            block(*room);
            const auto& error = room->error();
            if (!error) {
                return;
            }
            if (error->code() == Errc::Timeout && full->progress() == before) {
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
        LocalEndpoint* const waiter = LocalEndpoint::current();
        const bool isLiveHandler = waiter != nullptr && !waiter->runtime().isKilled;
        std::optional<ProbeRouter::BlockedAsk> blocked;
        if (waiter != nullptr && promise.isAsk()) {
            blocked.emplace(waiter->probeRouter(), promise);
        }
        currentContext.hasBlocked = true;
        const Scoped outside(currentContext, Context{});
        driver->block(promise);
        if (isLiveHandler && waiter->runtime().isKilled) {
            throw Killed();
        }
    }

    bool suspend(Promise& promise, const Suspension& suspension) override {
        LocalEndpoint* const waiter = LocalEndpoint::current();
        if (waiter == nullptr) {
            callBackOnWorker(Ptr(&promise), [suspension](const Promise& settled) {
                if (!settled.hasLostAwaiter) {
                    suspension.coroutine.resume();
                }
            });
            return true;
        }
        if (const char* const risk = suspension.holdsMailbox() ? deadlockRisk(promise) : nullptr) {
            promise.giveUp({Errc::WouldDeadlock, risk});
            return false;
        }
        if (!admitWait(*waiter, promise)) {
            return false;
        }
        waiter->addCallback(*new Resumption(*waiter, promise, suspension));
        return true;
    }

    bool admitWait(Actor& actor, Promise& promise) noexcept override {
        const bool isEnding = static_cast<Cell&>(actor).isObjectOver();
        if (isEnding) [[unlikely]] {
            promise.giveUp(actor.dispatcher().isStopping() ? Cause::envStopped()
                                                           : Cause::waiterStopped());
        }
        return !isEnding;
    }

    [[gnu::cold]] void awaitForeign(Promise& release,
                                    const Suspension& suspension) noexcept override {
        static_cast<LocalEndpoint&>(release.target()).foreignWaits().add(release, suspension);
    }

    [[gnu::noinline]] Ptr<Promise> delayUntil(Target& owner, TimePoint deadline) override {
        auto promise = make<Promise>(owner, Purpose::Delay);
        if (!promise->failIfInherited()) {
            promise->prepareToArm("");
            alarms.armAt(*promise, deadline);
        }
        return promise;
    }

    [[gnu::noinline]] void runOnWorker(Job& job) noexcept override {
        isInherited() ? job.run(YieldFlag()) : driver->schedule(job, When::LaterHere);
    }

    [[gnu::cold]] void reportUncaught(const std::exception_ptr& error) noexcept override {
        reporter.uncaught(error, {"a then() callback threw: ", textOf(error)});
    }

    [[gnu::noinline]] void recordOutcome(Promise& promise) noexcept override {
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
    [[gnu::cold]] void noteOverfull(Target& target) override {
        if (!isInherited() && currentContext.source != noSource) {
            LocalEndpoint::current()->noteOverfull(*LocalEndpoint::resolve(target));
            currentContext.lastOverfull = &target;
        }
    }

    [[gnu::cold]] bool admitLateSend(Target& target, const MessageType& type) override {
        const bool isRefused = isRefusingCaller();
        if (isRefused) {
            deadLetter(target, type, isInherited() ? Cause::inherited() : Cause::envStopped());
        }
        return !isRefused;
    }

    // Shutdown refuses new work, except from the handlers that it is draining.
    bool isRefusingCaller() const noexcept {
        const Actor* const caller = currentContext.actor;
        return isStopping() &&
               (isInherited() || caller == nullptr || &caller->dispatcher() != this);
    }

    bool mayBlock() const noexcept { return currentContext.mayBlock && driver->mayBlock(); }

    // Why the caller must not wait for the promise, or null.
    static const char* deadlockRisk(const Promise& promise) {
        const Actor* const caller = currentContext.actor;
        Target& asked = promise.target();
        const bool mayBeForwarded = asked.isLocal() && !static_cast<Actor&>(asked).isOpen();
        return caller != nullptr && promise.isAsk() &&
                       (&asked == caller ||
                        (mayBeForwarded && LocalEndpoint::resolve(asked).get() == caller))
                   ? "an endpoint cannot wait for its own reply; use then()"
                   : nullptr;
    }
    const char* blockingRisk(const Promise& promise) const {
        return mayBlock()
                   ? deadlockRisk(promise)
                   : "a hook or the env's own event loop cannot block; use then() or asyncAsk()";
    }

    [[gnu::cold]] static Text subjectOf(const Promise& promise) {
        const Text uri = promise.target().identity().uri();
        if (promise.message != nullptr) {
            return join({"asking ", promise.message->name, " of ", uri, " failed"});
        }
        return join({promise.purpose() == Purpose::Stop ? "lost " : "waiting on ", uri});
    }
};

} // namespace missive::detail
