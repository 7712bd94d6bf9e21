// WaiterFirst: the runner of an endpoint that has one outcome and runs none of the user's code.
// While a thread waits for that outcome, it takes the turns itself, which saves a hop to a worker
// and one back. Otherwise the driver takes them.
#pragma once

#include <memory>
#include <utility>

#include <missive/detail/dispatch/promise.hpp>
#include <missive/detail/pool/driver.hpp>

namespace missive::detail {

class WaiterFirst final : public Runner, public std::enable_shared_from_this<WaiterFirst> {
public:
    explicit WaiterFirst(Driver& driver) noexcept : driver_(driver) {}

    void schedule(Job& job, When when) noexcept override {
        Locked guard(lock_);
        if (hasWaiter_) {
            due_ = &job;
            unlockAndWake(guard);
        } else {
            guard.unlock();
            driver_.schedule(job, when);
        }
    }

    // Returns once `outcome` is settled. Any turn that `begin` causes is the caller's too.
    template <class Begin>
    void workUntil(Promise& outcome, const Begin& begin) {
        outcome.whenSettled([self = shared_from_this()](Promise& /*settled*/) {
            Locked guard(self->lock_);
            self->unlockAndWake(guard);
        });
        Locked guard(lock_);
        hasWaiter_ = true;
        guard.unlock();
        begin();
        for (guard.lock(); due_ != nullptr || !outcome.isSettled(); guard.lock()) {
            if (Job* const job = std::exchange(due_, nullptr)) {
                guard.unlock();
                driver_.runBetweenWaits(*job);
            } else {
                const auto news = news_ = make<Promise>(outcome.target(), Purpose::Operation);
                guard.unlock();
                driver_.block(*news);
            }
        }
        hasWaiter_ = false;
    }

private:
    void unlockAndWake(Locked& guard) noexcept {
        const Ptr<Promise> news = std::move(news_);
        guard.unlock();
        if (news) {
            news->succeed();
        }
    }

    Driver& driver_;
    SpinLock lock_; // guards the rest
    bool hasWaiter_ = false;
    Job* due_ = nullptr; // one endpoint has at most one
    Ptr<Promise> news_;
};

} // namespace missive::detail
