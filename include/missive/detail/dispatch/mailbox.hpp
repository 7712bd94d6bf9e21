// Mailbox: the envelopes that wait for one endpoint, and the right to open them.
//
// Whoever pushes into an idle mailbox claims it, and must see that it is run. The claim lasts until
// refill() finds nothing to do. So handlers never overlap, and because every hand-over goes through
// the lock, each sees what the last one wrote.
//
// Threads: any, but only the claimant may refill.
#pragma once

#include <cstdint>
#include <utility>

#include <missive/detail/dispatch/envelope.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

// Adds up the messages that a turn has consumed, so that their room is given back in bulk.
class Receipt {
public:
    // Call this before the envelope is disposed of. Its credit line lives until the next call.
    void add(const Envelope& envelope) noexcept {
        if (!envelope.isMessage()) {
            load += envelope.weight();
            return;
        }
        ++messages;
        if (envelope.creditLine() == nullptr) {
            load += {1, envelope.bytes};
            return;
        }
        if (envelope.creditLine() != line_) {
            returnCredit();
            line_ = envelope.creditLine();
        }
        credit_ += {1, envelope.bytes};
        sends_ += envelope.kind == Envelope::Kind::Send ? 1 : 0;
    }

    void returnCredit() noexcept {
        if (line_ != nullptr) {
            repay(*std::exchange(line_, nullptr));
        }
    }

    std::uint64_t messages = 0;
    Load load; // of those that count in the mailbox

private:
    [[gnu::noinline]] void repay(CreditLine& line) noexcept {
        line.returnCredit(credit_, std::exchange(sends_, 0));
        line.release(static_cast<std::uint32_t>(std::exchange(credit_, {}).messages));
    }

    CreditLine* line_ = nullptr;
    Load credit_;
    std::uint64_t sends_ = 0;
};

class Mailbox {
public:
    enum class State : std::uint8_t {
        Idle,
        Claimed,
        Paused, // only a signal claims it; other envelopes queue
    };
    enum class Outcome : std::uint8_t {
        Queued,
        Claimed, // the envelope was not queued: the caller hands it to the endpoint
        Closed,
        Overloaded,
    };
    struct Pushed {
        Outcome outcome;
        bool isFull = false;
    };

    [[gnu::always_inline]] Pushed push(Envelope& envelope, const MailboxLimits& limits) noexcept {
        // Read before the lock, whose atomic operation would otherwise hold these loads up.
        const Load added{1, envelope.bytes};
        const Load capacity = limits.capacity;
        const bool addsLoad = envelope.isMessage() && envelope.creditLine() == nullptr;
        const Locked guard(lock_);
        if (isClosed_ && (isSealed_ || !envelope.isSignal)) [[unlikely]] {
            return {Outcome::Closed};
        }
        const bool isFull = addsLoad && (load_ + added).reaches(capacity);
        if (isFull && load_.reaches(limits.maximum)) [[unlikely]] {
            return {Outcome::Overloaded, true};
        }
        if (addsLoad) [[likely]] {
            load_ += added;
            ++accepted_;
        } else if (envelope.isMessage()) {
            accepted_ += envelope.kind == Envelope::Kind::Bundle ? envelope.indexOrCount : 1;
        } else {
            load_ += envelope.weight();
        }
        if (state_ == State::Idle || (state_ == State::Paused && envelope.isSignal)) {
            state_ = State::Claimed;
            return {Outcome::Claimed, isFull};
        }
        envelope.isSignal ? queue_.pushFront(envelope) : queue_.push(envelope);
        return {Outcome::Queued, isFull};
    }

    enum class Next : std::uint8_t {
        Continue,
        Released, // the claim is gone, so the caller must not touch its endpoint any more
        Drained,  // it is closed and empty, and the caller keeps the claim
    };

    // Books the receipt, puts signals in front of `batch`, and refills that if it is empty. If
    // there is then nothing to open, the mailbox goes to `ifEmpty`. Claimed keeps the claim.
    [[gnu::always_inline]] Next refill(Receipt& receipt, Envelope*& batch, State ifEmpty,
                                       const MailboxLimits& limits) noexcept {
        receipt.returnCredit();
        Locked guard(lock_);
        const Ptr<Promise> room = bookLocked(receipt, limits);
        EnvelopeList signals;
        while (!queue_.empty() && queue_.front()->isSignal) {
            signals.push(*queue_.pop());
        }
        batch = batch != nullptr ? batch : queue_.take(); // or signals could starve the queue
        while (Envelope* const signal = signals.pop()) {
            signal->next = std::exchange(batch, signal);
        }
        Next next = Next::Continue;
        if (ifEmpty != State::Claimed &&
            (batch == nullptr || (ifEmpty == State::Paused && !batch->isSignal))) {
            next = isClosed_ && ifEmpty == State::Idle ? Next::Drained : Next::Released;
            state_ = next == Next::Released ? ifEmpty : State::Claimed;
        }
        guard.unlock();
        announce(room);
        return next;
    }

    // Books a receipt outside a turn.
    void book(Receipt& receipt, const MailboxLimits& limits) noexcept {
        receipt.returnCredit();
        Locked guard(lock_);
        const Ptr<Promise> room = bookLocked(receipt, limits);
        guard.unlock();
        announce(room);
    }

    // It counts until a receipt has it.
    void addLoad(const Load& load) noexcept {
        const Locked guard(lock_);
        load_ += load;
    }

    // From now on only signals get in.
    void close() noexcept {
        const Locked guard(lock_);
        isClosed_ = true;
    }

    // From now on nothing does. Returns the chain of what was still queued.
    Envelope* seal() noexcept {
        const Locked guard(lock_);
        isClosed_ = isSealed_ = true;
        return queue_.take();
    }

    // The promise succeeds when there is room, or at endWaitForRoom().
    void awaitRoom(Promise& promise, const MailboxLimits& limits) noexcept {
        Locked guard(lock_);
        if (!isClosed_ && load_.reaches(limits.capacity)) {
            room_ = Ptr(&promise);
            return;
        }
        guard.unlock();
        promise.succeed();
    }
    void endWaitForRoom() noexcept {
        Locked guard(lock_);
        const Ptr<Promise> room = std::move(room_);
        guard.unlock();
        announce(room);
    }

    struct Status {
        bool isIdle; // with no message left anywhere in the cell
        bool isSealed;
        Load load;
        std::uint64_t accepted; // messages so far
        std::uint64_t handled;
    };
    [[gnu::noinline]] Status status() const noexcept {
        const Locked guard(lock_);
        return {state_ == State::Idle && accepted_ == handled_, isSealed_, load_, accepted_,
                handled_};
    }

private:
    // Returns the wait for room, if that is now over.
    Ptr<Promise> bookLocked(Receipt& receipt, const MailboxLimits& limits) noexcept {
        load_ -= std::exchange(receipt.load, {});
        handled_ += std::exchange(receipt.messages, 0);
        return room_ && load_.fractionOf(limits.capacity) <= roomyFill ? std::move(room_) : nullptr;
    }
    static void announce(const Ptr<Promise>& room) noexcept {
        if (room) [[unlikely]] {
            room->succeed();
        }
    }

    mutable SpinLock lock_;        // guards everything
    State state_ = State::Claimed; // by whoever sets the endpoint up
    bool isClosed_ = false;
    bool isSealed_ = false;
    EnvelopeList queue_; // signals stand at its front, newest first
    Load load_;
    std::uint64_t accepted_ = 0;
    std::uint64_t handled_ = 0;
    Ptr<Promise> room_;
};

} // namespace missive::detail
