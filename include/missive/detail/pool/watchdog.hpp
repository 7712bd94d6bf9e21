// Watchdog: what the pool does about handlers that take long. It makes a round of the workers
// every IdleWorkers::roundPeriod while any of them is busy.
//
// A round asks each worker to yield. One that has not done so by the next round is stalled, and
// loses its jobs to the shared queue. If it is asleep in its handler it stops counting as active,
// so a spare stands in. If it only computes, another thread would gain nothing. When no worker can
// be had, the watchdog does the I/O itself, so that heartbeats go on.
//
// Threads: the WatchdogThread. Ownership: it refers to the pool's parts, and has no state.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/pool/idle_workers.hpp>
#include <missive/detail/pool/waiting_handlers.hpp>

namespace missive::detail {

class Watchdog {
public:
    Watchdog(IdleWorkers& workers, SharedQueue& queue, PollToken& token,
             WaitingHandlers& waiting) noexcept
        : workers_(workers), queue_(queue), token_(token), waiting_(waiting) {}

    void makeRound() const {
        bool isAnyProgressing = false;
        std::size_t offers = 0;
        for (Worker* worker = workers_.newest(); worker != nullptr; worker = worker->older()) {
            if (worker->state() != WorkerState::Active && worker->state() != WorkerState::Blocked) {
                continue;
            }
            if (const std::uint32_t rounds = worker->askToYield(); rounds > 0) {
                relieve(*worker, rounds);
            } else {
                isAnyProgressing = true;
                offers += worker->offerWork() ? 1 : 0;
            }
        }
        waiting_.promoteTargets(queue_);

        const bool needsWorker = workers_.isNetworkNeglected() || queue_.seemsToHaveWork();
        if (needsWorker && !workers_.wakeOne() && !isAnyProgressing) {
            token_.poll(PollToken::eventsPerBatch);
            for (JobList jobs = queue_.takeIo(); Job* const job = jobs.pop();) {
                job->run(YieldFlag());
            }
        }
        token_.forgetUse();
        for (; offers > 0; --offers) {
            workers_.callForHelp();
        }
        workers_.endRound();
    }

private:
    void relieve(Worker& worker, std::uint32_t stalledRounds) const {
        // Asking about a sleeping thread takes some 10 us, so a known sleeper is asked about less
        // and less often.
        if (worker.state() == WorkerState::Active || std::has_single_bit(stalledRounds) ||
            stalledRounds % 256 == 0) {
            workers_.setBlocked(worker,
                                retrying([&] { return worker.probe.isBlocked(stalledRounds); }));
        }
        // Second, because a worker that is known to be blocked adds no more.
        if (worker.length() > 0) {
            JobList jobs = worker.relieve();
            queue_.appendWithPriority(jobs.extract([](const Job& job) { return job.isBehind(); }));
            queue_.append(jobs);
        }
    }

    IdleWorkers& workers_;
    SharedQueue& queue_;
    PollToken& token_;
    WaitingHandlers& waiting_;
};

} // namespace missive::detail
