// When an allocation fails, at most a message or a connection does.
//
// This is a program of its own because it replaces operator new. The macros keep the pools of
// missive and Asio from hiding allocations.
#define MISSIVE_DISABLE_POOLS
#define ASIO_RECYCLING_ALLOCATOR_CACHE_SIZE 0
#define ASIO_DISABLE_STD_ALIGNED_ALLOC

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>

#include <doctest/doctest.h>

#include <missive/missive.hpp>
#ifdef HAS_TLS
#include <missive/tls.hpp>
#endif

#include "support/sanitizers.hpp"
#include "support/waiting.hpp"
#include "system/allocation/exchange.hpp"
#include "system/allocation/tour.hpp"

namespace allocation {
namespace {

using Run = std::function<bool(const ServedFile&)>;
using FaultsAt = Faults (*)(std::uint64_t number);

Faults once(std::uint64_t number) {
    return {.first = number};
}
Faults twice(std::uint64_t number) {
    return {.first = number, .second = number + 1 + number % 29};
}
Faults largeOnesFrom(std::uint64_t number) {
    return {.first = number, .lasts = true, .smallest = std::size_t{32} << 10U};
}

// Runs the scenario once for each of its allocations, or for `samples` of them unless
// MISSIVE_EVERY_ALLOCATION is set. Threads shift their numbers a little from one run to the next.
void failEach(const Run& run, FaultsAt faultsAt, std::uint64_t samples = 100) {
    const ServedFile file;
    plan({.smallest = faultsAt(0).smallest});
    REQUIRE(run(file)); // this also makes what the process keeps for good
    const std::uint64_t allocations = allocationsCounted();
    const bool takesAll = std::getenv("MISSIVE_EVERY_ALLOCATION") != nullptr;
    const std::uint64_t step = takesAll ? 1 : 1 + (allocations / samples);
    const std::ptrdiff_t descriptors = countEntries("/proc/self/fd");
    const std::int64_t blocks = liveBlocks();

    std::uint64_t spoiled = 0;
    for (std::uint64_t number = 0; number < allocations; number += step) {
        CAPTURE(number);
        plan(faultsAt(number));
        spoiled += run(file) ? 0 : 1;
        // The thread that looks up hosts ends in its own time.
        REQUIRE_NOTHROW(support::eventually([blocks] { return liveBlocks() <= blocks; }));
        REQUIRE(countEntries("/proc/self/fd") == descriptors);
    }
    CHECK(spoiled > 0);
}

template <Transport T>
Run exchangeOver(const T& transport) {
    return [transport](const ServedFile& file) { return Exchange(transport).run(file); };
}

Run overTcp() {
    return exchangeOver(TcpTransport(loopbackOnly()));
}

TEST_SUITE_BEGIN("allocation" * doctest::timeout(900));

TEST_CASE("any one allocation of an exchange may fail") {
    failEach(overTcp(), once, support::hasSanitizer ? 200 : UINT64_MAX);
}

TEST_CASE("another allocation may fail while a failure is being reported") {
    failEach(overTcp(), twice);
}

TEST_CASE("large blocks may run out at any point, and stay out") {
    failEach(overTcp(), largeOnesFrom);
}

TEST_CASE("any one allocation may fail in making an env, or in its other features") {
    failEach([](const ServedFile& file) { return Tour().run(file); }, once);
}

#ifdef HAS_TLS
Run overTls() {
    return exchangeOver(TlsTransport(
        {.secret = "a secret that both sides of the test share", .tcp = loopbackOnly()}));
}

TEST_CASE("any one allocation of an exchange over TLS may fail") {
    failEach(overTls(), once);
}

TEST_CASE("large blocks may run out under TLS") {
    failEach(overTls(), largeOnesFrom);
}
#endif

TEST_SUITE_END();

} // namespace
} // namespace allocation
