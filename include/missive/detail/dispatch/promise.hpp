// Promise: anything that is waited for. An ask, a timer, a watch and a wait for room all end the
// same way: exactly once, whichever of the answer, the timeout and a cancellation comes first.
//
// Threads: any. Whoever settles a promise holds a reference to it, and no lock.
#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <missive/api/message.hpp>
#include <missive/detail/base/alarm.hpp>
#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/pooled.hpp>
#include <missive/detail/dispatch/target.hpp>

namespace missive::detail {

class PromiseListener {
public:
    // Called once, on the thread that settles the promise.
    virtual void onSettled(Promise& promise) noexcept = 0;

protected:
    ~PromiseListener() = default;
};

enum class Purpose : std::uint8_t {
    Reply,     // to an ask
    Room,      // in a full destination
    Stop,      // of a watched endpoint
    Delay,     // of a timer
    Operation, // anything else, such as a lookup
};

class Promise : public Alarm, public Pooled {
public:
    Promise(Target& target, Purpose purpose) noexcept : purpose_(purpose), target_(&target) {}

    Target& target() const noexcept { return *target_; }
    Purpose purpose() const noexcept { return purpose_; }
    bool isAsk() const noexcept final { return purpose_ == Purpose::Reply; }

    // Acquire pairs with the release in settle(): whoever reads true may read the outcome.
    bool isSettled() const noexcept { return settled_.load(std::memory_order_acquire); }
    const std::optional<RpcError>& error() const noexcept { return error_; }

    // Call this before the promise is armed, and so before it is shared. An ask is kept alive by
    // whoever owes its answer; anything else keeps itself until it is settled.
    void prepareToArm(const char* setting) noexcept {
        setting_ = setting;
        isArmed_ = true;
        if (!isAsk()) {
            retainUnshared();
        }
    }
    const char* setting() const noexcept { return setting_; } // where its timeout came from

    [[gnu::noinline]] void succeed() noexcept {
        settle([] {});
    }
    [[gnu::noinline]] void failWith(RpcError error) noexcept {
        settle([&] { error_ = std::move(error); });
    }
    void fail(const Cause& cause) noexcept { target_->dispatcher().fail(*this, cause); }

    // Ends the wait from this side.
    [[gnu::cold]] void giveUp(Cause cause) noexcept {
        if (!failIfInherited() && !isSettled()) {
            const bool recall = cause.code == Errc::Timeout || cause.code == Errc::Aborted;
            cause.mayHaveRun = withdraw(recall);
            fail(cause);
        }
    }

    // In a child process nothing would settle a promise of an inherited env, and its lock may be
    // held for good. Returns whether it is such a one, and so has now ended.
    [[gnu::always_inline]] bool failIfInherited() noexcept {
        return target_->dispatcher().isInherited() && failAsInherited();
    }

    // How it ends then. Its listener is the parent's business, and error_ may be half written.
    [[gnu::cold]] void failInChild(RpcError error) noexcept {
        const Locked guard(forkLock);
        if (!isSettled()) {
            std::construct_at(&error_, std::move(error));
            settled_.store(true, std::memory_order_release);
        }
    }

    // There is room for one listener. If the promise is settled, it is called at once.
    [[gnu::noinline]] void listen(PromiseListener& listener) noexcept {
        if (failIfInherited()) {
            listener.onSettled(*this);
            return;
        }
        Locked guard(lock_);
        if (isSettled()) {
            guard.unlock();
            listener.onSettled(*this);
        } else {
            listener_ = &listener;
        }
    }

    // For the library's own brief reactions. User code belongs in a mailbox or a job.
    template <std::invocable<Promise&> F>
    void whenSettled(F reaction) {
        struct Reaction final : PromiseListener, Pooled {
            explicit Reaction(F&& f) : body(std::move(f)) {}
            void onSettled(Promise& promise) noexcept override {
                body(promise);
                delete this;
            }
            F body;
        };
        listen(*new Reaction(std::move(reaction)));
    }

    Relaxed<bool> isTaken;                // a future's outcome is taken once
    Relaxed<bool> hasLostAwaiter;         // the coroutine that awaited it has been destroyed
    Relaxed<std::uint32_t> replyBytes;    // the memory that a local reply owns, if that is much
    std::uint64_t ticket = 0;             // its key in whichever table holds it, under that lock
    const MessageType* message = nullptr; // what was asked

protected:
    // It is being given up. Returns whether its message may have run.
    virtual bool withdraw(bool recall) noexcept {
        return purpose_ != Purpose::Room && target_->withdraw(*this, recall);
    }

    template <class Store>
    void settle(const Store& store) noexcept {
        if (failIfInherited()) {
            return;
        }
        Locked guard(lock_);
        if (isSettled()) {
            return;
        }
        store();
        // Disarmed and counted first, so that whoever sees the outcome no longer counts it as
        // pending.
        if (isArmed_ || error_) {
            target_->dispatcher().recordOutcome(*this);
        }
        settled_.store(true, std::memory_order_release);
        PromiseListener* const listener = listener_;
        guard.unlock();
        if (listener != nullptr) {
            listener->onSettled(*this);
        }
        if (isArmed_ && !isAsk()) {
            release();
        }
    }

private:
    [[gnu::cold, gnu::noinline]] bool failAsInherited() noexcept {
        fail(Cause::inherited());
        return true;
    }

    void ring(bool cancelled) noexcept override { target_->dispatcher().expire(*this, cancelled); }

    SpinLock lock_; // guards listener_, and the outcome until it is settled
    std::atomic<bool> settled_{false};
    bool isArmed_ = false;
    Purpose purpose_;
    PromiseListener* listener_ = nullptr;
    Ptr<Target> target_;
    const char* setting_ = "";
    std::optional<RpcError> error_;
};

[[gnu::noinline]] inline Ptr<Promise> delayFor(Target& owner, Duration delay) {
    return owner.dispatcher().delayUntil(owner, saturatingAdd(owner.dispatcher().now(), delay));
}

} // namespace missive::detail
