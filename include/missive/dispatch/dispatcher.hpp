// The dispatcher as the endpoint layer uses it: sending with back-pressure, and waiting.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include <missive/dispatch/cell.hpp>
#include <missive/dispatch/cell_lifecycle.hpp>
#include <missive/dispatch/cell_waiting.hpp>

namespace missive::detail {

inline bool mayBlock(const Runtime& runtime) noexcept {
    return currentContext.mayBlock && runtime.driver->mayBlock();
}

// Why this thread must not wait for the promise, if it must not.
inline std::optional<Cause> deadlockRisk(const Promise& promise) {
    Cell* const cell = currentContext.cell;
    if (cell != nullptr && promise.isAsk() && cell->answersFor(promise.target())) {
        return Cause{Errc::WouldDeadlock, "an endpoint cannot wait for its own reply; use then()"};
    }
    return std::nullopt;
}

inline std::optional<Cause> blockingRisk(const Promise& promise) {
    if (!mayBlock(promise.target().runtime())) {
        return Cause{Errc::WouldDeadlock,
                     "a hook or the env's own event loop cannot block; use then() or asyncAsk()"};
    }
    return deadlockRisk(promise);
}

// Blocks the thread until the promise is settled.
inline void await(Promise& promise) {
    if (promise.isSettled()) {
        return;
    }
    if (auto risk = blockingRisk(promise)) {
        promise.giveUp(std::move(*risk));
        return;
    }
    Cell* const cell = currentContext.cell;
    if (cell != nullptr) {
        cell->noteBlockedOn(&promise);
    }
    {
        const Scoped outside(currentContext, Context{});
        promise.target().runtime().driver->block(promise);
    }
    if (cell != nullptr) {
        cell->noteBlockedOn(nullptr);
    }
}

// For a sender that is no handler. Throws Overloaded after sendTimeout without progress.
[[gnu::cold]] inline void waitForRoom(Target& target, std::string_view message) {
    const Runtime& runtime = target.runtime();
    while (mayBlock(runtime) && !runtime.isStopping() && !target.hasRoom()) {
        const std::uint64_t before = target.progress();
        const auto room = make<Promise>(target, Purpose::Room);
        room->expireAfter(runtime.config.sendTimeout, "sendTimeout");
        target.awaitRoom(*room);
        if (runtime.isStopping()) {
            room->giveUp(Cause::envStopped()); // too late to be released with the others
        }
        await(*room);
        const auto& error = room->error();
        if (error && error->code() == Errc::Timeout && target.progress() == before) {
            throw sendError(target.identity().uri(), message,
                            {Errc::Overloaded,
                             join({"it is at its mailboxCapacity or mailboxBytes, and made no "
                                   "progress within ",
                                   runtime.config.sendTimeout, " (sendTimeout)"})});
        }
    }
}

// Shutdown refuses new work, except from the handlers that it is draining.
inline bool isRefusingCaller(const Runtime& runtime) noexcept {
    return runtime.isStopping() &&
           (currentContext.cell == nullptr || &currentContext.cell->runtime() != &runtime);
}

// Runs `function(promise)` in the endpoint's turn once the promise is settled.
template <class F>
void callBack(Cell& cell, Ptr<Promise> promise, IfCutShort fate, F function) {
    class Bound final : public Callback {
    public:
        Bound(Cell& owner, Ptr<Promise>&& awaited, IfCutShort ifCutShort, F&& body)
            : Callback(std::move(awaited), ifCutShort), cell_(owner), body_(std::move(body)) {}

        void onSettled(Promise& settled) noexcept override {
            const Ptr<Cell> alive = cell_.keepAliveFor(settled);
            cell_.notify(*this);
        }

        void open(Cell& owner) override {
            if (isHusk()) {
                letGo();
                return;
            }
            owner.forget(*this);
            const std::unique_ptr<Bound> self(this);
            call();
        }

    private:
        void call() override { (*body_)(promise()); }
        void dropFunction() noexcept override { body_.reset(); }

        Cell& cell_;
        std::optional<F> body_;
    };

    // Nothing runs after onStop, and a callback that retries must not put onStop off for ever.
    if (cell.isWindingUp()) [[unlikely]] {
        if (fate == IfCutShort::Drop) {
            promise->giveUp({Errc::EndpointStopped, {}});
        }
        return;
    }
    auto& callback = *new Bound(cell, std::move(promise), fate, std::move(function));
    cell.remember(callback);
    callback.promise().listen(callback);
}

// The same outside an endpoint: on a worker.
template <class F>
void callBackOnWorker(Ptr<Promise> promise, F function) {
    class Unbound final : public Job, public PromiseListener, public Pooled {
    public:
        Unbound(Ptr<Promise>&& awaited, F&& body)
            : promise(std::move(awaited)), body_(std::move(body)) {}

        void onSettled(Promise& settled) noexcept override {
            settled.target().runtime().driver->schedule(*this, When::InTurn);
        }

        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            const std::unique_ptr<Unbound> self(this);
            const Scoped outside(currentContext, Context{});
            try {
                body_(*promise);
            } catch (...) {
                promise->target().runtime().reporter.warn(
                    Topic::Handlers,
                    {"a then() callback threw: ", textOf(std::current_exception())});
            }
        }

        Ptr<Promise> promise;

    private:
        F body_;
    };
    // The callback may run, and drop its reference, before schedule() has returned.
    const Ptr<Promise> alive = promise;
    alive->listen(*new Unbound(std::move(promise), std::move(function)));
}

} // namespace missive::detail
