// Concurrency: runs each handler of an endpoint as a job of its own, so that they overlap.
//
// Timers and then() callbacks still run one at a time, in the cell's turn. A message counts as load
// until its handler has ended, however often that is suspended on the way.
//
// Threads: the hooks are the cell's turn; handlers end on any thread.
#pragma once

#include <cstddef>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>
#include <missive/detail/policies/marker.hpp>

namespace missive::detail {

class Concurrency final : public Policy {
public:
    Concurrency(Cell& cell, std::size_t mostJobs) noexcept
        : Policy(Rank::Concurrency), cell_(cell), mostJobs_(mostJobs) {
        cell.callbacks().shareBetweenThreads();
    }

    bool intercept(Envelope& envelope) noexcept override {
        currentContext.awaitHoldsMailbox = cell_.isStarting();
        if (envelope.kind == Envelope::Kind::Marker) {
            return keepBehindHandlers(envelope);
        }
        const bool isResumption = envelope.kind == Envelope::Kind::Resumption && !envelope.isSignal;
        if (!envelope.isMessage() && !isResumption) {
            return false;
        }
        startJob(envelope);
        return true;
    }

    bool mayFinish() noexcept override {
        const Locked guard(lock_);
        wantsSignal_ = jobs_ > 0;
        return jobs_ == 0;
    }

private:
    // One message whose handler has begun and not ended. Its job and its coroutine each hold it.
    struct Lease final : Counted, Pooled {
        Lease(Concurrency& owner, const Envelope& message) noexcept
            : policy(&owner), cell(&owner.cell_) {
            receipt.add(message);
            const Locked guard(owner.lock_);
            owner.leases_.push(*this);
        }
        ~Lease() override {
            if (!isInherited()) {
                policy->end(*this);
            }
        }

        Ptr<Concurrency> policy;
        Ptr<Cell> cell;
        Receipt receipt;
        EnvelopeList markers; // those that came after this message, and before the next
        Lease* older = nullptr;
        Lease* newer = nullptr;
    };

    class HandlerJob final : public Job, public Pooled {
    public:
        HandlerJob(Concurrency& owner, Envelope& envelope)
            : policy_(&owner), cell_(&owner.cell_), envelope_(envelope),
              lease_(envelope.isMessage() ? make<Lease>(owner, envelope) : nullptr) {}

        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            const Scoped context(
                currentContext,
                Context{.actor = cell_.get(), .lease = lease_.get(), .awaitHoldsMailbox = false});
            cell_->dispatcher().stage == Stage::Overdue ? envelope_.refuse(*cell_, cell_->whyGone())
                                                        : cell_->open(envelope_);
            if (!cell_->isInherited()) {
                lease_ = nullptr;
                policy_->onJobEnded();
                delete this;
            }
        }

    private:
        Ptr<Concurrency> policy_;
        Ptr<Cell> cell_;
        Envelope& envelope_;
        Ptr<Lease> lease_;
    };

    void startJob(Envelope& envelope) {
        auto& job = *new HandlerJob(*this, envelope);
        Locked guard(lock_);
        if (++jobs_ == mostJobs_) {
            wantsSignal_ = true;
            isPausing_ = true;
            cell_.pause();
        }
        guard.unlock();
        cell_.runner().schedule(job, When::Later);
    }

    // A marker says that the messages before it are handled, so it waits for their handlers.
    bool keepBehindHandlers(Envelope& marker) noexcept {
        const Locked guard(lock_);
        if (!leases_.empty()) {
            Marker::keep(marker, leases_.back()->markers);
        }
        return !leases_.empty();
    }

    void end(Lease& lease) noexcept {
        Locked guard(lock_);
        while (lease.older != nullptr && !lease.markers.empty()) {
            Marker::keep(*lease.markers.pop(), lease.older->markers);
        }
        leases_.remove(lease);
        guard.unlock();
        cell_.book(lease.receipt);
        while (Envelope* const marker = lease.markers.pop()) {
            marker->open(nullptr);
        }
    }

    void onJobEnded() noexcept {
        Locked guard(lock_);
        --jobs_;
        const bool signals = std::exchange(wantsSignal_, false);
        guard.unlock();
        if (signals) {
            cell_.notify(makeSignal([self = Ptr(this)] {
                if (std::exchange(self->isPausing_, false)) {
                    self->cell_.resume();
                }
            }));
        }
    }

    Cell& cell_;
    const std::size_t mostJobs_;
    bool isPausing_ = false; // used only in the cell's turn, so it needs no lock

    SpinLock lock_; // guards the rest
    std::size_t jobs_ = 0;
    bool wantsSignal_ = false;
    IntrusiveList<Lease, &Lease::newer, &Lease::older> leases_;
};

} // namespace missive::detail
