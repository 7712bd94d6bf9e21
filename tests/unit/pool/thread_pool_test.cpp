// ThreadPool: it runs every job that it was given, however it ends.
#include <missive/detail/pool/thread_pool.hpp>

#include <atomic>

#include <doctest/doctest.h>

#include <missive/detail/pool/run_later.hpp>

#include "support/waiting.hpp"

namespace thread_pool_test {

using namespace missive;
using namespace missive::detail;
using namespace support;

// The watchdog asks whether it is behind while it has the job in its hands. That call lasts until
// the worker's thread has ended.
struct JobInTransit final : Job {
    void run(const YieldFlag& /*shouldYield*/) noexcept override { hasRun = true; }
    bool isBehind() const noexcept override {
        isInTransit.raise();
        workerHasEnded.await();
        return false;
    }

    Signal isInTransit;
    Signal workerHasEnded;
    std::atomic<bool> hasRun{false};
};

TEST_CASE("a job still runs if the last worker ends while the watchdog is moving it") {
    JobInTransit job;
    ThreadPool pool({.threads = 1});
    pool.start([] {});
    runLater(pool, [&] {
        static thread_local const struct AtThreadEnd {
            Signal ended;
            ~AtThreadEnd() { ended.raise(); }
        } atEnd{job.workerHasEnded};
        pool.schedule(job, When::LaterHere);
        job.isInTransit.await();
        pool.stop();
    });
    job.workerHasEnded.await();
    pool.join();
    CHECK(job.hasRun.load());
}

} // namespace thread_pool_test
