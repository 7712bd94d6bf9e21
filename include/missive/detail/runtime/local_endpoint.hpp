// LocalEndpoint: a cell as part of an env. It has a name, watchers, decoders and policies.
//
// Refs keep pointing to it after it has stopped. It then forwards their messages to whichever
// endpoint has its name now, its *successor*.
//
// Threads: any, except where noted.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <missive/detail/base/generated_name.hpp>
#include <missive/detail/policies/concurrency.hpp>
#include <missive/detail/policies/foreign_waits.hpp>
#include <missive/detail/policies/restart_policy.hpp>
#include <missive/detail/policies/urgent_timers.hpp>
#include <missive/detail/runtime/probe_router.hpp>
#include <missive/detail/runtime/promise_set.hpp>
#include <missive/detail/runtime/runtime.hpp>

namespace missive::detail {

class LocalEndpoint final : public Cell {
public:
    explicit LocalEndpoint(Runtime& runtime) noexcept : Cell(runtime) {}
    ~LocalEndpoint() override { delete extras_.load(); }

    // The endpoint of that name, or else a stopped one that stands for whichever comes to have it.
    static Ptr<LocalEndpoint> named(Runtime& runtime, const std::string& name) {
        Ptr<LocalEndpoint> found = runtime.registry.findOpen(name);
        if (!found) {
            found = make<LocalEndpoint>(runtime);
            found->extras().name = name;
            if (!name.starts_with(unnamedPrefix)) {
                found->extras().failure = {Errc::EndpointNotFound, "no endpoint has that name"};
            }
            found->seal();
        }
        return found;
    }

    // What a ref to `target` reaches now.
    [[gnu::noinline]] static Ptr<Target> resolve(Target& target) {
        Ptr<Target> next =
            target.isLocal() ? static_cast<LocalEndpoint&>(target).successor() : nullptr;
        return next ? next : Ptr(&target);
    }

    static LocalEndpoint* current() noexcept {
        return static_cast<LocalEndpoint*>(currentContext.actor);
    }

    Runtime& runtime() const noexcept { return runtimeOf(*this); }

    void setUp(std::unique_ptr<Behaviour> object, Setup&& setup) {
        Runtime& env = runtime();
        env.throwIfInherited();
        if (setup.isConcurrent && (setup.runner || setup.isIsolated || setup.restart)) {
            throw RpcError(Errc::InvalidConfig,
                           "Concurrent cannot be combined with another option");
        }
        if (setup.isIsolated) {
            setup.runner = env.driver->makeOwnRunner(setup.name.value_or("isolated"));
        }
        const std::string name = std::move(setup.name).value_or("");
        if (!name.empty() || setup.runner || setup.hearsNetwork) {
            extras().name = name;
            extras().runner = setup.runner;
            extras().hearsNetwork = setup.hearsNetwork;
        }
        if (setup.decoders != nullptr) {
            extras().decoders.push_back(setup.decoders);
        }
        Ptr<Policy> restart =
            setup.restart ? make<RestartPolicy>(*this, *setup.restart, std::move(setup.rebuild))
                          : nullptr;
        env.registry.add(*this, name);
        // From here on nothing may throw.
        if (restart) {
            attach(std::move(restart));
        }
        if (setup.isConcurrent) { // its handlers could not attach the others from their threads
            urgentTimers();
            backPressure();
            attach(make<Concurrency>(*this, env.config.maxThreads));
            foreignWaits();
        }
        if (setup.runner) {
            env.adopt(std::move(setup.runner));
        }
        if (setup.hearsNetwork) {
            env.addListener(*this);
        }
        launch(std::move(object), setup.hasOnStart);
    }

    Runner& runner() const noexcept override {
        const Extras* const more = findExtras();
        return more != nullptr && more->runner ? *more->runner : *runtime().driver;
    }

    Peer peer() const override { return Retrying<Peer>(runtime().self); }
    [[gnu::noinline]] Identity identity() const override {
        Identity identity{runtime().self, givenName()};
        if (identity.name.empty()) {
            identity.name = generatedName(runtime().nameKey, serial);
        }
        return identity;
    }

    [[gnu::cold]] Cause whyGone() const override {
        if (runtime().isStopping()) {
            return Cause::envStopped();
        }
        const Locked guard(extras().lock);
        return extras().failure.value_or(Cause{Errc::EndpointStopped, "the endpoint has stopped"});
    }

    // Lets peers reach an unnamed endpoint with the messages in `table`.
    void expose(const DecoderTable& table) {
        if (runtime().isInherited()) {
            return;
        }
        const std::string name = identity().name;
        Extras& more = extras();
        Locked guard(more.lock);
        if (std::count(more.decoders.begin(), more.decoders.end(), &table) == 0) {
            more.decoders.push_back(&table);
        }
        more.name = name;
        guard.unlock();
        // Whoever sends the ref on must find it by that name, even if another thread was first.
        runtime().registry.addName(*this, name);
    }
    RetryingVector<const DecoderTable*> decoders() const {
        const Locked guard(extras().lock);
        return extras().decoders;
    }

    [[gnu::cold]] void awaitStop(Promise& promise, const std::string& /*watcher*/) override {
        Locked guard(extras().lock);
        extras().watchers.add(promise);
        guard.unlock();
        // The cell is sealed before onFinished() takes the watchers, so one of us sees the other.
        if (status().isSealed) {
            withdraw(promise, false);
            promise.fail(whyGone());
        }
    }
    bool withdraw(Promise& promise, bool /*recall*/) noexcept override {
        if (promise.purpose() == Purpose::Stop) {
            const Locked guard(extras().lock);
            extras().watchers.remove(promise);
        }
        return promise.isAsk();
    }

    // Whoever settles a promise keeps its env alive, but not another env's driver or an endpoint's
    // own runner, which it is about to call.
    void postCallback(Callback& callback) noexcept override {
        if (callback.promise().replyBytes > 0 && callback.kind == Envelope::Kind::Reaction)
            [[unlikely]] {
            postLargeReply(callback);
            return;
        }
        const bool isSafe = &callback.promise().target().dispatcher() == &dispatcher() &&
                            &runner() == runtime().driver.get();
        const Ptr<Cell> alive(isSafe ? nullptr : this);
        notify(callback);
    }

    // The endpoint's own code has left the destination full.
    void noteOverfull(Destination& destination) {
        auto note = [this, full = Ptr(&destination), source = currentContext.source,
                     isReaction = currentContext.isReaction] {
            backPressure().noteOverfull(source, *full, isReaction);
        };
        if (!isObjectOver()) {
            callbacks().isShared() ? notify(makeSignal(std::move(note))) : note();
        }
    }

    HoldQueue& holds() override { return extras().holds; }
    void awaitHandled(Promise& promise, SourceId sender) override {
        notify(*new Marker(promise, sender));
    }

    void probe(const Probe& probe) override {
        if (const Ptr<Promise> ask = probeRouter().blockedAsk()) {
            passOn(probe, ask);
        } else if (probeRouter().admit()) {
            notify(makeSignal([this, probe] {
                passOn(probe, probeRouter().route(probe, *this, extras().backPressure));
            }));
        }
    }
    ProbeRouter& probeRouter() const { return extras().probeRouter; }

    // These two are for the endpoint's own code.

    void addCallback(Callback& callback) noexcept override {
        // A coroutine that leaves the mailbox free may be what a later handler comes to await.
        const bool mayServe =
            currentContext.servesForeignAwait ||
            (callback.kind == Envelope::Kind::Resumption && currentContext.awaitHoldsMailbox);
        // After shutdownTimeout no handler is waited for, so nothing need get past the mailbox.
        if (mayServe && !callback.isSignal && !isObjectOver() &&
            dispatcher().stage != Stage::Overdue) [[unlikely]] {
            foreignWaits();
            callback.isSignal = callback.servesForeignAwait = true;
        } else if (callback.isUrgent && !isObjectOver()) [[unlikely]] {
            urgentTimers();
            callback.isSignal = true;
        }
        Cell::addCallback(callback);
    }

    [[gnu::noinline]] ForeignWaits& foreignWaits() {
        return attachOnce(extras().foreignWaits, [this] {
            runtime().reporter.warn(
                Topic::Handlers, {identity().uri(), " has ended while a handler waits for another "
                                                    "library's awaitable; it will not be resumed"});
        });
    }

private:
    // What few endpoints need, kept apart so that the others stay small.
    struct Extras : Pooled {
        explicit Extras(Destination& endpoint) noexcept : holds(endpoint) {}

        std::shared_ptr<Runner> runner; // these two are set before the launch
        bool hearsNetwork = false;

        BackPressure* backPressure = nullptr; // these three are the turn's, and the cell owns them
        ForeignWaits* foreignWaits = nullptr;
        UrgentTimers* urgentTimers = nullptr;

        HoldQueue holds;
        ProbeRouter probeRouter;

        SpinLock lock; // guards the rest
        Retrying<std::string> name;
        std::optional<Cause> failure;
        PromiseSet watchers;
        RetryingVector<const DecoderTable*> decoders;
    };

    // Acquire pairs with the exchange in extras(), which publishes them.
    Extras* findExtras() const noexcept { return extras_.load(std::memory_order_acquire); }
    [[gnu::noinline]] Extras& extras() const {
        Extras* found = findExtras();
        if (found == nullptr) {
            auto made = std::make_unique<Extras>(const_cast<LocalEndpoint&>(*this));
            found = extras_.compare_exchange_strong(found, made.get()) ? made.release() : found;
        }
        return *found;
    }

    Text givenName() const {
        Extras* const more = findExtras();
        if (more == nullptr) {
            return {};
        }
        const Locked guard(runtime().isInherited() ? forkLock : more->lock);
        return more->name;
    }

    Ptr<LocalEndpoint> successor() const {
        return isOpen() || runtime().isInherited() ? nullptr
                                                   : runtime().registry.findOpen(identity().name);
    }

    template <std::derived_from<Policy> P, class... Args>
    [[gnu::cold]] P& attachOnce(P*& policy, const Args&... args) {
        if (policy == nullptr) {
            Ptr<P> made = make<P>(*this, args...);
            policy = made.get();
            attach(std::move(made));
        }
        return *policy;
    }

    UrgentTimers& urgentTimers() { return attachOnce(extras().urgentTimers); }

    // Waiting for a peer at a stop must leave later endpoints time to meet the shutdown's deadline.
    [[gnu::noinline]] BackPressure& backPressure() {
        const RpcEnvConfig& config = runtime().config;
        return attachOnce(extras().backPressure,
                          std::min<Duration>(config.sendTimeout, config.shutdownTimeout / 2));
    }

    void passOn(Probe probe, const Ptr<Promise>& ask) const {
        if (ask && probe.budget > Probe::costOfAHop) {
            probe.budget -= Probe::costOfAHop;
            probe.sender = asSource();
            resolve(ask->target())->probe(probe);
        }
    }

    // Its bytes count as load, and hold back the handler that overfills the mailbox with them.
    // Otherwise a burst of small asks would have all its large replies made at once.
    [[gnu::noinline]] void postLargeReply(Callback& callback) noexcept {
        const Ptr<Cell> alive(this);
        callback.bytes = callback.promise().replyBytes;
        notify(callback);
        noteFull(fill() >= 1);
        runtime().noteIfFull(*this);
    }

    [[gnu::cold]] void turnAway(Envelope& message, Mailbox::Outcome why) override {
        const bool isLocal = message.creditLine() == nullptr;
        if (why == Mailbox::Outcome::Overloaded && message.kind == Envelope::Kind::Send) {
            const std::unique_ptr<Envelope> unsent(&message);
            throw sendError(identity().uri(), message.name(), backlogIsFull(runtime().config));
        }
        if (why == Mailbox::Outcome::Overloaded) {
            message.refuse(*this, backlogIsFull(runtime().config));
        } else if (const Ptr<LocalEndpoint> next = isLocal ? successor() : nullptr) {
            next->post(message);
            noteFull(next->seemsFull());
        } else {
            Receipt receipt;
            for (Envelope* chain = &message; chain != nullptr;) {
                Envelope& refused = takeFirst(chain);
                receipt.add(refused);
                refused.refuse(*this, whyGone());
            }
            receipt.returnCredit();
        }
    }

    [[gnu::cold]] void onRepliesPileUp(CreditLine& line) noexcept override {
        if (line.fill() >= 1) {
            backPressure().noteOverfull(line.source, line, false);
        }
    }

    [[gnu::cold]] void onUnhandled(const std::exception_ptr& error,
                                   const char* culprit) noexcept override {
        try {
            std::rethrow_exception(error);
        } catch (const RpcError& thrown) {
            if (thrown.code() == Errc::EnvStopped && runtime().isStopping()) {
                return; // the ordinary end of a handler that was waiting
            }
        } catch (...) { // NOLINT(bugprone-empty-catch): reported below
        }
        runtime().reporter.uncaught(error, {culprit, identity().uri(), " threw: ", textOf(error)});
    }

    [[gnu::cold]] void onFailed(Cause cause) noexcept override {
        const Locked guard(extras().lock);
        extras().failure = std::move(cause);
    }

    void onFinished() noexcept override {
        Runtime& env = runtime();
        const Ptr<LocalEndpoint> last = env.registry.remove(*this, givenName());
        Extras* const more = findExtras();
        if (more == nullptr) {
            return;
        }
        if (more->runner) {
            env.retire(*more->runner);
        }
        if (more->hearsNetwork) {
            env.removeListener(*this);
        }
        Locked guard(more->lock);
        const PromiseSet watchers = std::exchange(more->watchers, {});
        guard.unlock();
        if (!watchers.empty()) {
            watchers.failAll({Errc::EndpointStopped, whyGone().text});
        }
    }

    mutable std::atomic<Extras*> extras_{nullptr};
};

} // namespace missive::detail
