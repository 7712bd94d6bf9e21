// OwnThread: the runner of an isolated endpoint.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <missive/core/system.hpp>
#include <missive/dispatch/runner.hpp>

namespace missive::detail {

class OwnThread final : public Runner {
public:
    explicit OwnThread(std::string name)
        : thread_([this, name = std::move(name)] {
              nameThisThread(name);
              work();
          }) {}
    ~OwnThread() override {
        stop();
        join();
    }

    void schedule(Job& job, When /*when*/) noexcept override {
        const std::lock_guard guard(mutex_);
        jobs_.push(job);
        changed_.notify_one();
    }

    void stop() noexcept override {
        const std::lock_guard guard(mutex_);
        stopping_ = true;
        changed_.notify_one();
    }

    void join() override {
        if (thread_.joinable()) {
            thread_.join();
        }
    }

private:
    void work() {
        const YieldFlag never;
        std::unique_lock guard(mutex_);
        while (!stopping_ || !jobs_.empty()) {
            if (Job* const job = jobs_.pop()) {
                guard.unlock();
                job->run(never);
                guard.lock();
            } else {
                changed_.wait(guard);
            }
        }
    }

    std::mutex mutex_; // guards jobs_ and stopping_
    std::condition_variable changed_;
    JobQueue jobs_;
    bool stopping_ = false;
    std::thread thread_;
};

} // namespace missive::detail
