// The seam for who runs a mailbox: a pool, a thread of its own, the user's executor, a simulator.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include <missive/core/fork.hpp>
#include <missive/core/intrusive_queue.hpp>
#include <missive/core/pooled.hpp>
#include <missive/core/thread_group.hpp>
#include <missive/core/time.hpp>
#include <missive/dispatch/job.hpp>

namespace missive::detail {

class Promise;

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

// The runner of a whole env, which also keeps its time.
class Driver : public Runner {
public:
    virtual TimePoint now() const noexcept { return std::chrono::steady_clock::now(); }
    virtual bool isSimulated() const noexcept { return false; }

    // `tick` is called at or after the earliest time given to tickAt() since it was last called.
    virtual void start(std::function<void()> tick) = 0;
    virtual void tickAt(TimePoint time) noexcept = 0;

    // Whether the caller is on a thread that runs this driver's jobs.
    virtual bool isRunningHere() const noexcept = 0;

    // False where waiting would stop the very loop that must end the wait.
    virtual bool mayBlock() const noexcept { return true; }

    // Returns once the promise is settled.
    virtual void block(Promise& promise) = 0;

    // Writes now what the calling thread would write when its turn ends.
    virtual void doOwnChores() noexcept {}

    // The caller waits on a peer in several steps, and does part of the work between them.
    virtual void runBetweenWaits(Job& job) noexcept { job.run(YieldFlag()); }

    // Like block(), for the end of the env, which a loop that has stopped must still be brought to.
    virtual void blockForEnd(Promise& promise) { block(promise); }

    // Whether that end cannot come while the calling thread waits for it.
    virtual bool needsThisThread() const noexcept {
        return isRunningHere() || threads.hasThisThread();
    }

    virtual bool hasThreads() const noexcept { return false; }

    // Adds a thread to `threads`. Whoever calls this, the thread gets the priority, affinity and so
    // on of the one that made the env. Throws std::system_error.
    virtual void startThread(const std::string& name, const std::function<void()>& body) {
        threads.start(name, body, &creator_);
    }

    // After stop(): waits for the env's threads. Never called on one of them.
    virtual void join() { threads.join(); }

    ThreadGroup threads;

private:
    ThreadState creator_;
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
