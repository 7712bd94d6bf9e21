// Worker: one thread of a pool.
//
// Others look at the first group of members. The second is the worker's own, or its pool's.
#pragma once

#include <condition_variable>
#include <cstdint>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/thread_probe.hpp>
#include <missive/detail/pool/run_queue.hpp>
#include <missive/detail/pool/spinner.hpp>

namespace missive::detail {

class ThreadPool;

struct alignas(64) Worker {
    enum class State : std::uint8_t {
        Active,  // running or looking for jobs; at most `threads` are, bar a moment's overlap
        Stuck,   // the watchdog found it asleep in a handler
        Waiting, // in get() or askSync()
        Asleep,
        Polling, // asleep in the poller
        Retired,
    };

    explicit Worker(ThreadPool& owner) : pool(owner) {}

    RunQueue queue;
    YieldFlag overdue; // raised by each patrol, lowered between jobs
    Relaxed<std::uint32_t> jobsStarted;
    Relaxed<bool> isSearching;
    Relaxed<State> state{State::Retired}; // written under the pool's mutex

    alignas(64) ThreadPool& pool;
    Worker* older = nullptr;
    ThreadProbe probe;
    std::uint32_t patrolsStuck = 0; // the watchdog's
    Spinner spinner;
    Job* gathering = nullptr;
    std::uint32_t urgentAt = 0; // the last job that was far behind
    int catchUpPatrols = 0;
    bool favoursShared = false;
    TimePoint busySince;
    std::uint32_t jobsBefore = 0;
    std::condition_variable woken;
};

[[gnu::visibility("default")]] inline constinit thread_local Worker* currentWorker = nullptr;
inline const AtFork leavePoolAtFork([] { currentWorker = nullptr; });

} // namespace missive::detail
