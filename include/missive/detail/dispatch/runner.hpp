// Runner: whatever runs jobs. It may be a pool, one thread, the user's executor or the simulator.
#pragma once

#include <cstdint>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/intrusive_list.hpp>
#include <missive/detail/base/yield_flag.hpp>

namespace missive::detail {

// Something to run once for each schedule(). It keeps itself alive until then.
class Job {
public:
    Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;

    virtual void run(const YieldFlag& shouldYield) noexcept = 0;

    // An I/O job is brief and runs no handler, so any thread may run it.
    virtual bool isIo() const noexcept { return false; }
    // Work is piling up for it faster than it gets to run.
    virtual bool isBehind() const noexcept { return false; }

    Job* nextJob = nullptr;

protected:
    ~Job() = default;
};

using JobQueue = IntrusiveList<Job, &Job::nextJob>;

// When a job would best run. A runner may ignore it.
enum class When : std::uint8_t {
    Next,        // it has just been sent a message, which is still in this core's cache
    Later,       // after the jobs that are already waiting
    LaterHere,   // the same, and it is too brief to wake another thread for
    AfterAPause, // a thread is streaming messages to it, so let some gather first
};

class Runner {
public:
    Runner() = default;
    Runner(const Runner&) = delete;
    Runner& operator=(const Runner&) = delete;
    virtual ~Runner() = default;

    // Any thread. It never runs the job inside this call, unless it has stopped.
    virtual void schedule(Job& job, When when) noexcept = 0;

    // Finishes what is queued, and lets go of its threads.
    virtual void stop() noexcept {}

    // For runners on the user's event loop: the shutdown is overdue, or the process has forked.
    virtual void handOverTo(Runner& /*fallback*/) noexcept {}
    virtual void abandonIfInherited() noexcept {}

    const ProcessStamp origin{};
};

} // namespace missive::detail
