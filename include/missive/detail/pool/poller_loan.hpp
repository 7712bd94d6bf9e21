// PollerLoan: decides when a thread that waits for a remote reply reads the network itself, which
// saves a hop between threads and so halves the time of a remote askSync().
//
// While the poller is lent no worker reads the network, not even between the borrower's calls, and
// after its last call the watchdog takes up to a round to notice. So it is lent only to a lone
// waiter, after many calls in quick succession.
//
// Threads: any may call isLent(). The rest is for one at a time. The caller supplies the time.
#pragma once

#include <chrono>
#include <cstddef>

#include <missive/api/time.hpp>
#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

class PollerLoan {
public:
    static constexpr unsigned callsBeforeLending = 16;
    static constexpr Duration longestGap = std::chrono::microseconds(75);

    bool isLent() const noexcept { return isLent_; }
    bool isBorrowerWaiting() const noexcept { return isBorrowerWaiting_; }
    bool isAnyWaiting() const noexcept { return waiters_ > 0; }

    // Returns whether this waiter borrows the poller.
    bool beginWait(TimePoint now) noexcept {
        const bool isAlone = ++waiters_ == 1;
        quickCalls_ = isAlone && now - lastWaitEnded_ < longestGap ? quickCalls_ + 1 : 0;
        const bool borrows = isAlone && (isLent_ || quickCalls_ >= callsBeforeLending);
        if (borrows) {
            isLent_ = isBorrowerWaiting_ = true;
        }
        return borrows;
    }

    // A worker does not keep the loan between calls, since it polls as a worker anyway.
    void endWait(TimePoint now, bool hasBorrowed, bool isWorker) noexcept {
        --waiters_;
        lastWaitEnded_ = now;
        if (hasBorrowed) {
            isBorrowerWaiting_ = false;
            isLent_ = waiters_ == 0 && !isWorker;
        }
    }

    void recallIfUnused(TimePoint now) noexcept {
        if (isLent_ && !isBorrowerWaiting_ && now - lastWaitEnded_ > longestGap) {
            isLent_ = false;
        }
    }

private:
    Relaxed<bool> isLent_;
    bool isBorrowerWaiting_ = false;
    unsigned quickCalls_ = 0;
    std::size_t waiters_ = 0;
    TimePoint lastWaitEnded_;
};

} // namespace missive::detail
