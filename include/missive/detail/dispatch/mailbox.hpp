// Mailbox: the envelopes waiting for one endpoint, and the right to open them.
//
// Whoever pushes into an idle mailbox claims it, and must see that it is run. The claim lasts
// until settle() finds nothing left. So handlers never overlap, and because every hand-over goes
// through the lock, each sees what the last one wrote.
//
// Threads: anyone may push; only the claimant may settle.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/spin_lock.hpp>
#include <missive/detail/dispatch/envelope_chain.hpp>
#include <missive/detail/dispatch/promise_set.hpp>
#include <missive/detail/dispatch/receipt.hpp>

namespace missive::detail {

class Mailbox {
public:
    enum class Outcome : std::uint8_t {
        Queued,
        Claimed, // the envelope was not queued: the caller hands it to the endpoint
        Closed,
        Overdrawn,
    };
    struct Pushed {
        Outcome outcome;
        bool isFull = false;
    };

    [[gnu::always_inline]] Pushed push(Envelope& envelope, const RpcEnvConfig& config,
                                       bool isStream) noexcept {
        // Read before the lock, whose atomic operation would otherwise hold these loads up.
        const Load added{1, envelope.bytes};
        const Load capacity = capacityOf(config);
        const bool isLocalMessage = envelope.isMessage() && envelope.source == nullptr;
        const Locked guard(lock_);
        if (closed_) [[unlikely]] {
            return {Outcome::Closed};
        }
        const bool isFull = isLocalMessage && (load_ + added).reaches(capacity);
        if (isFull && load_.reaches(hardLimitOf(config))) [[unlikely]] {
            return {Outcome::Overdrawn, true};
        }
        if (isLocalMessage) [[likely]] {
            load_ += added;
            ++accepted_;
        } else if (envelope.isMessage()) {
            accepted_ += envelope.isBundle ? static_cast<Bundle&>(envelope).count : 1;
        }
        if (!std::exchange(claimed_, true)) {
            return {Outcome::Claimed, isFull};
        }
        queue_.push(envelope);
        streaming_ = isStream;
        return {Outcome::Queued, isFull};
    }

    enum class Next : std::uint8_t { Idle, Continue, Gather, CatchUp, Finish };

    // Books what a turn has consumed, and refills `batch` if that is empty. Unless `keepClaim` is
    // set, an empty mailbox goes idle, after which the caller must not touch its endpoint.
    Next settle(Receipt& receipt, Envelope*& batch, bool keepClaim,
                const RpcEnvConfig& config) noexcept {
        std::unique_ptr<PromiseSet> woken;
        Locked guard(lock_);
        load_ -= std::exchange(receipt.local, {});
        handled_ += std::exchange(receipt.messages, 0);
        // Waking senders at half lets them work in long runs.
        if (waiters_ && !(load_ + load_).reaches(capacityOf(config))) [[unlikely]] {
            woken = std::move(waiters_);
        }
        Next next = Next::Continue;
        if (batch == nullptr) {
            batch = queue_.take();
            if (std::exchange(streaming_, false)) {
                next = Next::Gather;
            } else if (batch == nullptr && !keepClaim) {
                next = closed_ ? Next::Finish : Next::Idle;
                claimed_ = closed_;
            }
        }
        if (batch != nullptr &&
            Load{load_.messages / 2, load_.bytes / 2}.reaches(capacityOf(config))) [[unlikely]] {
            next = Next::CatchUp;
        }
        guard.unlock();
        if (woken) [[unlikely]] {
            woken->succeedAll();
        }
        return next;
    }

    // Refuses whatever comes from now on. Returns whether the caller has claimed the mailbox.
    [[nodiscard]] bool close() noexcept {
        Locked guard(lock_);
        closed_ = true;
        const bool claimed = !std::exchange(claimed_, true);
        guard.unlock();
        releaseWaiters();
        return claimed;
    }

    void releaseWaiters() noexcept {
        Locked guard(lock_);
        const std::unique_ptr<PromiseSet> woken = std::move(waiters_);
        guard.unlock();
        if (woken) {
            woken->succeedAll();
        }
    }

    // Returns false, and keeps nothing, if there is no need to wait.
    bool addWaiter(Promise& promise, const RpcEnvConfig& config) {
        const Locked guard(lock_);
        if (closed_ || !load_.reaches(capacityOf(config))) {
            return false;
        }
        if (!waiters_) {
            waiters_ = retrying([] { return std::make_unique<PromiseSet>(); });
        }
        waiters_->add(promise);
        return true;
    }
    void removeWaiter(const Promise& promise) noexcept {
        const Locked guard(lock_);
        if (waiters_) {
            waiters_->remove(promise);
        }
    }

    struct Status {
        bool isClaimed;
        bool isClosed;
        Load load;
        std::uint64_t accepted;
        std::uint64_t handled;
    };
    Status status() const noexcept {
        const Locked guard(lock_);
        return {claimed_, closed_, load_, accepted_, handled_};
    }

private:
    mutable SpinLock lock_; // guards everything
    bool claimed_ = true;   // by whoever sets the endpoint up
    bool closed_ = false;
    bool streaming_ = false;
    EnvelopeList queue_;
    Load load_; // of messages from this process
    std::uint64_t accepted_ = 0;
    std::uint64_t handled_ = 0;
    std::unique_ptr<PromiseSet> waiters_;
};

} // namespace missive::detail
