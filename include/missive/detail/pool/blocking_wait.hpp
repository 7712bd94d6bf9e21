// BlockingWait: lets a thread sleep until a promise is settled.
//
// Threads: the one that waits. Ownership: the promise's listener shares the condition variable,
// since it may still be signalling when the waiter has gone.
#pragma once

#include <condition_variable>
#include <mutex>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

class BlockingWait {
public:
    explicit BlockingWait(Promise& promise) : promise_(promise) {
        promise.whenSettled([shared = shared_](Promise& /*settled*/) {
            // After this the waiter is either asleep, or has yet to look at the promise.
            std::unique_lock(shared->mutex).unlock();
            shared->settled.notify_one();
        });
    }

    void wait() const {
        std::unique_lock guard(shared_->mutex);
        shared_->settled.wait(guard, [&] { return promise_.isSettled(); });
    }

    // Returns whether the promise is settled.
    bool waitFor(Duration time) const {
        std::unique_lock guard(shared_->mutex);
        return shared_->settled.wait_for(guard, time, [&] { return promise_.isSettled(); });
    }

private:
    struct Shared final : Counted, RetryingNew {
        std::mutex mutex;
        std::condition_variable settled;
    };

    Promise& promise_;
    Ptr<Shared> shared_ = make<Shared>();
};

} // namespace missive::detail
