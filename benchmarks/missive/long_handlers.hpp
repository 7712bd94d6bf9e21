// Endpoints that share computations, in four shapes. Each message of a batch stands for --work
// steps, which one job does, or two jobs of half that length.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "driving.hpp"

namespace bench::long_handlers {

struct Job {
    Count value = 0;
    std::size_t line = 0;
};

struct Stage : EndpointOf<Job> {
    Stage(Count length, RefTo<Job> target) : steps(length), next(std::move(target)) {}

    void receive(Job job) const {
        next.send(Job{.value = afterWork(steps, job.value), .line = job.line});
    }

    Count steps;
    RefTo<Job> next;
};

// Keeps --in-flight jobs in --endpoints lines of stages. A line gets a job for each that it ends.
struct Feeder : EndpointOf<Start, Job> {
    Feeder(Batch* shared, Count length) : batch(shared), stages(length) {}

    void onStart() {
        lines.assign(batch->options().endpoints, self());
        for (RefTo<Job>& first : lines) {
            for (Count stage = 0; stage < stages; ++stage) {
                first = env().spawn<Stage>(batch->options().work / stages, first);
            }
        }
    }
    void receive(Start /*start*/) {
        for (Count job = 0; job < batch->window(); ++job) {
            feed(job % lines.size());
        }
    }
    void receive(Job done) {
        if (batch->complete(done.value)) {
            feed(done.line);
        }
    }
    void feed(std::size_t line) {
        lines[line].send(Job{.value = answer(batch->next()), .line = line});
    }

    Batch* batch;
    Count stages;
    std::vector<RefTo<Job>> lines;
};

// Starts two jobs, and the next two when both have ended. It may do the second one itself.
struct Forker : EndpointOf<Start, Job> {
    Forker(Batch* shared, bool joinsIn) : batch(shared), doesSecondJob(joinsIn) {}

    void onStart() {
        first = env().spawn<Stage>(steps, self());
        second = env().spawn<Stage>(steps, self());
    }
    void receive(Start /*start*/) {
        const Pair pair = batch->next();
        first.send(Job{.value = pair.a});
        if (doesSecondJob) {
            sum += afterWork(steps, pair.b);
            ++ended;
        } else {
            second.send(Job{.value = pair.b});
        }
    }
    void receive(Job done) {
        sum += done.value;
        if (++ended % 2 == 0 && batch->complete(std::exchange(sum, 0))) {
            receive(Start{});
        }
    }

    Batch* batch;
    bool doesSecondJob;
    Count steps = batch->options().work / 2;
    RefTo<Job> first;
    RefTo<Job> second;
    Count sum = 0;
    Count ended = 0;
};

template <class Leader, auto argument>
void ledBy(const Options& options) {
    auto env = makeDefaultEnv(options);
    Batch batch(options);
    const auto leader = env.spawn<Leader>(&batch, argument);
    measure(batch, [&] { leader.send(Start{}); });
}

// What they are compared with.
inline void plainLoop(const Options& options) {
    Batch batch(options);
    measure(batch, [&] {
        for (Count left = batch.count(); left > 0; --left) {
            batch.complete(afterWork(options.work, answer(batch.next())));
        }
    });
}

} // namespace bench::long_handlers
