// OwnThread: the runner of an isolated endpoint.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>

#include <missive/detail/pool/driver.hpp>

namespace missive::detail {

class OwnThread final : public Runner {
public:
    OwnThread(Driver& driver, const std::string& name) {
        driver.startThread(name, [queue = queue_] { work(*queue); });
    }
    ~OwnThread() override { stop(); }

    void schedule(Job& job, When /*when*/) noexcept override {
        Queue& queue = *queue_;
        const std::lock_guard guard(queue.mutex);
        queue.jobs.push(job);
        queue.changed.notify_one();
    }

    void stop() noexcept override {
        const std::lock_guard guard(queue_->mutex);
        queue_->isStopping = true;
        queue_->changed.notify_one();
    }

private:
    // Shared with the thread, which may outlast the runner.
    struct Queue {
        std::mutex mutex; // guards the rest
        std::condition_variable changed;
        JobQueue jobs;
        bool isStopping = false;
    };

    static void work(Queue& queue) {
        const YieldFlag never;
        const ProcessStamp process;
        std::unique_lock guard(queue.mutex);
        while (!queue.isStopping || !queue.jobs.empty()) {
            if (Job* const job = queue.jobs.pop()) {
                guard.unlock();
                job->run(never);
                if (process.isInherited()) {
                    return;
                }
                guard.lock();
            } else {
                queue.changed.wait(guard);
            }
        }
    }

    std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

} // namespace missive::detail
