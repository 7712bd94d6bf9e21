// OwnThread: the runner of an isolated endpoint. One thread runs its jobs in order.
//
// Threads: any may schedule. Whoever makes the runner starts a thread on threadBody().
// Ownership: the thread shares the queue, so it may outlast the runner.
#pragma once

#include <condition_variable>
#include <mutex>

#include <missive/detail/base/function.hpp>
#include <missive/detail/dispatch/runner.hpp>

namespace missive::detail {

class OwnThread final : public Runner {
public:
    ~OwnThread() override { stop(); }

    // It returns once the runner has stopped and its queue is empty.
    Action threadBody() const {
        return [queue = queue_] { work(*queue); };
    }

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
    struct Queue final : Counted {
        std::mutex mutex; // guards the rest
        std::condition_variable changed;
        JobQueue jobs;
        bool isStopping = false;
    };

    static void work(Queue& queue) {
        const ProcessStamp process;
        std::unique_lock guard(queue.mutex);
        while (!queue.isStopping || !queue.jobs.empty()) {
            if (Job* const job = queue.jobs.pop()) {
                guard.unlock();
                job->run(YieldFlag::afterAMillisecond());
                if (process.isInherited()) {
                    return;
                }
                guard.lock();
            } else {
                queue.changed.wait(guard);
            }
        }
    }

    Ptr<Queue> queue_ = make<Queue>();
};

} // namespace missive::detail
