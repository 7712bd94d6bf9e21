// ThreadHandoff: lets handlers block in a simulation that does one thing at a time.
//
// A blocked handler needs its stack. Stepping on top of it would bury it under the next handler
// that blocks, which may be waiting for this very one. So a helper thread steps meanwhile.
// Only one thread, the holder, ever runs. A test whose handlers never block has one thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace missive::detail::sim {

class ThreadHandoff {
public:
    using Holder = std::thread::id;

    explicit ThreadHandoff(std::function<void()> step) : step_(std::move(step)) {}

    // Inside a step: lets others go on, until one of them names this thread to resume().
    void park() {
        std::unique_lock guard(mutex_);
        holder_ = std::exchange(idle_, nobody());
        if (holder_ == nobody()) {
            std::erase_if(helpers_, [](const std::future<void>& helper) {
                return helper.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
            });
            helpers_.push_back(std::async(std::launch::async, [this] { help(); }));
        }
        awaitTurn(guard);
    }

    // Inside a step: the parked thread goes on when this step is over.
    void resume(Holder parked) noexcept { next_ = parked; }

    // For the test's thread, after each of its steps.
    void passIfDue() {
        if (next_ != nobody()) {
            std::unique_lock guard(mutex_);
            idle_ = std::this_thread::get_id();
            holder_ = std::exchange(next_, nobody());
            awaitTurn(guard);
        }
    }

private:
    static Holder nobody() noexcept { return {}; }

    void awaitTurn(std::unique_lock<std::mutex>& guard) {
        passed_.notify_all();
        passed_.wait(guard, [this] { return holder_ == std::this_thread::get_id(); });
    }

    void help() noexcept {
        std::unique_lock guard(mutex_); // free once the thread that started this one is waiting
        holder_ = std::this_thread::get_id();
        guard.unlock();
        while (next_ == nobody() && idle_ == nobody()) {
            step_();
        }
        guard.lock();
        holder_ = std::exchange(next_ != nobody() ? next_ : idle_, nobody());
        passed_.notify_all();
    }

    std::function<void()> step_;
    std::mutex mutex_; // guards holder_; being the holder guards the whole simulation
    std::condition_variable passed_;
    Holder holder_;
    Holder next_;
    Holder idle_; // the test's thread, if it waits between two steps
    std::vector<std::future<void>> helpers_;
};

} // namespace missive::detail::sim
