// When an allocation fails, at most a message or a connection does.
//
// This is a program of its own because it replaces operator new. The macros keep the pools of
// missive and Asio from hiding allocations.
#define MISSIVE_DISABLE_POOLS
#define ASIO_RECYCLING_ALLOCATOR_CACHE_SIZE 0
#define ASIO_DISABLE_STD_ALIGNED_ALLOC

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>

#include <doctest/doctest.h>

#include <missive/missive.hpp>
#ifdef HAS_TLS
#include <missive/tls.hpp>
#endif

#include "allocation/exchange.hpp"
#include "support/temp_dir.hpp"
#include "support/waiting.hpp"

namespace allocation {

struct Tcp {
    static TcpTransport transport() { return TcpTransport(loopbackOnly()); }
};

#ifdef HAS_TLS
struct Tls {
    static TlsTransport transport() {
        return TlsTransport({.secret = "a secret that both sides of the test share", .tcp = loopbackOnly()});
    }
};
#define ALLOCATION_WIRES Tcp, Tls
#else
#define ALLOCATION_WIRES Tcp
#endif

std::ptrdiff_t countEntries(const std::filesystem::path& folder) {
    std::error_code absent;
    return std::distance(std::filesystem::directory_iterator(folder, absent), {});
}

template <class Wire>
class Trials {
public:
    // A first exchange, without faults, makes what the process keeps for good.
    Trials() {
        const Outcome outcome = run({});
        CHECK(outcome.successes == 6);
        CHECK(outcome.hasDownloaded);
    }

    // Runs one exchange for each allocation, with the faults that `faultsAt` gives for its number.
    // Threads shift the numbers a little from one run to the next.
    void failEach(const std::function<Faults(std::uint64_t)>& faultsAt, std::uint64_t step = 1) {
        const std::ptrdiff_t descriptors = countEntries("/proc/self/fd");
        const std::int64_t blocks = liveBlocks();
        std::uint64_t number = 0;
        do {
            CAPTURE(number);
            run(faultsAt(number));
            // The thread that looks up hosts ends in its own time.
            REQUIRE_NOTHROW(support::eventually([blocks] { return liveBlocks() <= blocks; }));
            REQUIRE(countEntries("/proc/self/fd") == descriptors);
            number += step;
        } while (number < allocationsCounted());
        CHECK(number > 10);
    }

private:
    Outcome run(const Faults& faults) const {
        const std::string copy = folder_ / "copy";
        plan(faults);
        const Outcome outcome = Exchange(Wire::transport(), Wire::transport()).run(served_, copy);
        if (outcome.hasDownloaded) {
            std::string copied;
            std::getline(std::ifstream(copy), copied);
            CHECK(copied == contents_);
            std::filesystem::remove(copy);
        }
        CHECK(countEntries(folder_.path()) == 1);
        return outcome;
    }

    support::TempDir folder_;
    std::string contents_ = textFor(0, 50'000);
    std::string served_ = folder_.write("served", contents_);
};

// ThreadSanitizer makes do with a sample.
constexpr std::uint64_t step = support::loopDivisor > 1 ? 7 : 1;

TEST_CASE_TEMPLATE("any one allocation may fail" * doctest::timeout(900), Wire, ALLOCATION_WIRES) {
    Trials<Wire>().failEach([](std::uint64_t number) { return Faults{.first = number}; }, step);
}

TEST_CASE("another allocation may fail while a failure is being reported" * doctest::timeout(900)) {
    Trials<Tcp>().failEach(
        [](std::uint64_t number) { return Faults{number, number + 1 + number % 29}; }, step);
}

TEST_CASE_TEMPLATE("large blocks may run out at any point, and stay out", Wire, ALLOCATION_WIRES) {
    Trials<Wire>().failEach([](std::uint64_t number) {
        return Faults{.first = number, .lasts = true, .smallest = std::size_t{32} << 10U};
    });
}

} // namespace allocation
