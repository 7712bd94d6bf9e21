// Times a cache line's round trip between two cores. On a virtual machine it changes as the host
// moves the cores about, and every figure that crosses cores changes with it.
#include <atomic>
#include <thread>

#include "harness/measure.hpp"
#include "harness/process.hpp"
#include "harness/program.hpp"

namespace bench {
namespace {

void bounce(const Options& options) {
    alignas(64) std::atomic<bool> isAway = false;
    std::thread([&] {
        pinToCore(1);
        while (true) {
            if (isAway) {
                isAway = false;
            }
        }
    }).detach();
    pinToCore(0);
    Batch batch(options);
    measure(batch, [&] {
        do {
            isAway = true;
            while (isAway) {
            }
        } while (batch.complete(answer(batch.next())));
    });
}

} // namespace

Workloads workloads() {
    return {{"bounce", {bounce}}};
}

} // namespace bench
