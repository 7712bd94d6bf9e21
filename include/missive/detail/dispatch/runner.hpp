// The seam for who runs a mailbox: a pool, a thread of its own, the user's executor, a simulator.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/intrusive_queue.hpp>
#include <missive/detail/base/pooled.hpp>
#include <missive/detail/dispatch/job.hpp>

namespace missive::detail {

using JobQueue = IntrusiveQueue<Job, &Job::nextJob>;

// When a job would best run. A runner may ignore it.
enum class When : std::uint8_t {
    Next,       // just woken: its message is in this core's cache
    Urgent,     // far behind: before the jobs that might add to its backlog
    Later,      // after what is already waiting
    InTurn,     // the same, and too slight to wake another thread for
    AfterALull, // another thread is streaming to it: let a batch gather
};

class Runner {
public:
    Runner() = default;
    Runner(const Runner&) = delete;
    Runner& operator=(const Runner&) = delete;
    virtual ~Runner() = default;

    // Any thread. Runs the job before returning only once the runner has stopped.
    virtual void schedule(Job& job, When when) noexcept = 0;

    // Its work is done: it finishes what is queued and lets go of its threads.
    virtual void stop() noexcept {}

    // The shutdown is overdue. A runner that depends on the user's loop passes its jobs on.
    virtual void handOverTo(Runner& /*fallback*/) noexcept {}

    // In the child of a fork, while it has one thread: lets go of the user's loop.
    virtual void abandonIfInherited() noexcept {}

    const ProcessStamp origin{};
};

template <class F>
void runLater(Runner& runner, F function) {
    class Once final : public Job, public Pooled {
    public:
        explicit Once(F&& body) : body_(std::move(body)) {}
        void run(const YieldFlag& /*shouldYield*/) noexcept override {
            body_();
            delete this;
        }

    private:
        F body_;
    };
    runner.schedule(*new Once(std::move(function)), When::Later);
}

} // namespace missive::detail
