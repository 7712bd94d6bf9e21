// Bell: lets a thread sleep until a promise is settled.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

class Bell {
public:
    explicit Bell(Promise& promise) : promise_(promise) {
        promise.whenSettled([shared = shared_](Promise& /*settled*/) {
            // After this the sleeper is either waiting, or yet to look at the promise.
            std::unique_lock(shared->mutex).unlock();
            shared->rung.notify_one();
        });
    }

    void wait() const {
        std::unique_lock guard(shared_->mutex);
        shared_->rung.wait(guard, [&] { return promise_.isSettled(); });
    }

    bool waitFor(Duration time) const {
        std::unique_lock guard(shared_->mutex);
        return shared_->rung.wait_for(guard, time, [&] { return promise_.isSettled(); });
    }

private:
    struct Shared {
        std::mutex mutex;
        std::condition_variable rung;
    };

    Promise& promise_;
    std::shared_ptr<Shared> shared_ = retrying([] { return std::make_shared<Shared>(); });
};

} // namespace missive::detail
