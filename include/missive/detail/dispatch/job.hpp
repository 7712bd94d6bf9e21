// Job: what a runner runs.
#pragma once

#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

// Raised by a runner to ask a job to return after the message in hand.
using YieldFlag = Relaxed<bool>;

// Something to run once per schedule(). It keeps itself alive until then.
class Job {
public:
    Job() = default;
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;

    virtual void run(const YieldFlag& shouldYield) noexcept = 0;

    // A chore is brief and runs no handler, so even a watchdog may do it.
    virtual bool isChore() const noexcept { return false; }

    // It has more mail than it should, and had better run before those who send it more.
    virtual bool isBehind() const noexcept { return false; }

    Job* nextJob = nullptr;

protected:
    ~Job() = default;
};

} // namespace missive::detail
