// Cancellation: ends a series of waits, such as a timer's ticks or a lookup's asks.
//
// Threads: any.
#pragma once

#include <utility>

#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

class Cancellation : public Counted {
public:
    bool isCancelled() const noexcept { return isCancelled_; }

    void cancel() noexcept {
        isCancelled_ = true;
        if (const Ptr<Promise> wait = isInherited() ? nullptr : replace(nullptr)) {
            wait->giveUp({Errc::Aborted, {}});
        }
    }

    // A cancel() that comes before the lock is seen after it.
    void track(Ptr<Promise> wait) noexcept {
        replace(std::move(wait));
        if (isCancelled()) {
            cancel();
        }
    }

private:
    Ptr<Promise> replace(Ptr<Promise> wait) noexcept {
        const Locked guard(lock_);
        return std::exchange(current_, std::move(wait));
    }

    SpinLock lock_;
    Relaxed<bool> isCancelled_;
    Ptr<Promise> current_;
};

} // namespace missive::detail
