// CallQueue: lets any thread have a function called on one serving thread, and wait for it.
#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <utility>

#include <missive/detail/base/function.hpp>

namespace missive::detail {

class CallQueue {
public:
    // `wake` must lead to a serve(). After close(), the caller runs the function itself. Either
    // way it gets what the function throws.
    [[gnu::cold]] void call(const Action& function, const Action& wake) {
        std::unique_lock guard(mutex_);
        if (isClosed_) {
            guard.unlock();
            function();
            return;
        }
        Call call{&function, waiting_};
        waiting_ = &call;
        guard.unlock();
        wake();
        guard.lock();
        served_.wait(guard, [&] { return call.isDone; });
        if (call.error) {
            std::rethrow_exception(call.error);
        }
    }

    void serve() noexcept {
        const std::lock_guard guard(mutex_);
        serveLocked();
    }

    void close() noexcept {
        const std::lock_guard guard(mutex_);
        isClosed_ = true;
        serveLocked();
    }

private:
    struct Call {
        const Action* function;
        Call* next;
        std::exception_ptr error{};
        bool isDone = false;
    };

    void serveLocked() noexcept {
        for (Call* call = std::exchange(waiting_, nullptr); call != nullptr; call = call->next) {
            try {
                (*call->function)();
            } catch (...) {
                call->error = std::current_exception();
            }
            call->isDone = true;
        }
        served_.notify_all();
    }

    std::mutex mutex_; // guards the rest
    std::condition_variable served_;
    Call* waiting_ = nullptr; // on their callers' stacks, which they leave only with the lock
    bool isClosed_ = false;
};

} // namespace missive::detail
