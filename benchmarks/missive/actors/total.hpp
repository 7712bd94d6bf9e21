// What the actor programs of this folder share. They are shapes of the Savina suite (Imam and
// Sarkar, 2014), and Skynet. Each batch spawns endpoints of its own, and a Total settles it.
#pragma once

#include <utility>

#include "../driving.hpp"

namespace bench::actors {

struct Sum {
    Count value = 0;
};

// Settles the batch when each of so many endpoints has reported.
struct Total : EndpointOf<Sum> {
    Total(Batch* shared, Count reporters) : batch(shared), missing(reporters) {}

    void receive(Sum part) {
        sum += part.value;
        if (--missing == 0) {
            batch->settle(sum, batch->count());
        }
    }

    Batch* batch;
    Count missing;
    Count sum = 0;
};

// `start` is given the env, --endpoints, the batch's count, and where those endpoints report.
template <auto start>
void run(const Options& options) {
    auto env = makeDefaultEnv(options);
    Batch batch(options);
    measure(batch, [&] {
        start(env.handle(), options.endpoints, batch.count(),
              env.spawn<Total>(&batch, options.endpoints));
    });
}

// The numbers from `next` to `end`, `step` apart, and the sum of their answers so far.
struct Share {
    Count next = 0;
    Count step = 1;
    Count end = 0;
    Count sum = 0;

    bool isDone() const { return next >= end; }
    Pair take() { return pairFor(std::exchange(next, next + step)); }
};

} // namespace bench::actors
