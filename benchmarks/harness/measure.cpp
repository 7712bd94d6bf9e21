// Warm-up, timing and the lines of JSON that the runner reads.
#include "harness/measure.hpp"

#include <algorithm>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <map>
#include <thread>
#include <utility>
#include <vector>

#include <unistd.h>

#include "harness/process.hpp"

namespace bench {
namespace {

using Figures = std::map<std::string, double>;
using Seconds = std::chrono::duration<double>;

void print(const Figures& figures) {
    const char* separator = "{";
    for (const auto& [name, value] : figures) {
        std::cout << separator << std::quoted(name) << ": " << std::setprecision(12) << value;
        separator = ", ";
    }
    std::cout << "}\n" << std::flush;
}

void awaitRunner(const Options& options) {
    std::string line;
    if (options.supervised && !std::getline(std::cin, line)) {
        std::_Exit(EXIT_SUCCESS);
    }
}

double timeBatch(Batch& batch, Count count, const std::function<void()>& start) {
    batch.reset(count);
    const auto begin = Clock::now();
    try {
        start();
        batch.wait();
    } catch (...) {
        fail(std::current_exception()); // unwinding would wait for actors that never stop
    }
    return Seconds(Clock::now() - begin).count();
}

Count calibrate(Batch& batch, const std::function<void()>& start) {
    const Options& options = batch.options();
    Count count = std::max(options.inFlight, options.senders);
    timeBatch(batch, count, start); // pays for whatever connects or starts on first use
    // Two long batches in a row, since a single one may only have been preempted.
    for (bool wasLong = false;; count *= 2) {
        const double seconds = timeBatch(batch, count, start);
        const bool isLong = seconds >= options.seconds / 16;
        if (isLong && wasLong) {
            const double fitting = static_cast<double>(count) * options.seconds / seconds;
            return std::max(count, static_cast<Count>(fitting));
        }
        wasLong = isLong;
    }
}

// Only those that have a sample beyond them.
Figures percentiles(std::vector<Clock::duration> latencies) {
    std::ranges::sort(latencies);
    Figures figures;
    for (const auto& [name, oneIn] : {std::pair{"p50", 2U}, {"p99", 100U}, {"p999", 1000U}}) {
        if (const std::size_t beyond = latencies.size() / oneIn; beyond > 0) {
            figures[name] = Seconds(latencies[latencies.size() - 1 - beyond]).count();
        }
    }
    return figures;
}

// What this process has used since this object was made.
class Usage {
public:
    Usage() { forgetPeakResidentBytes(); }

    void restartCpu() { cpuBefore_ = cpuSeconds(); }

    Figures figures() const {
        const double cpu = cpuSeconds() - cpuBefore_;
        const Count peak = peakResidentBytes();
        return {{"cpuSeconds", cpu},
                {"peakBytes", peak},
                {"peakGrowthBytes", peak - residentBefore_},
                {"keptBytes", residentBytes() - residentBefore_}};
    }

private:
    Count residentBefore_ = residentBytes();
    double cpuBefore_ = 0;
};

[[noreturn]] void watchServer(const Options& options, const std::string& address) {
    Usage usage;
    std::cout << "{\"address\": " << std::quoted(address) << "}\n" << std::flush;
    while (!options.supervised) {
        pause();
    }
    awaitRunner(options);
    usage.restartCpu();
    print({{"ready", 1}});
    awaitRunner(options);
    print(usage.figures());
    awaitRunner(options);
    std::_Exit(EXIT_SUCCESS);
}

} // namespace

void measure(Batch& batch, const std::function<void()>& start,
             const std::function<void()>& verify) {
    const Options& options = batch.options();
    Usage usage;
    const Count count =
        options.count > 0 ? std::max(options.count, options.senders) : calibrate(batch, start);
    if (options.supervised) {
        print({{"ready", 1}});
    }
    awaitRunner(options);

    usage.restartCpu();
    const double seconds = timeBatch(batch, count, start);
    Figures result = usage.figures();
    result.insert({{"count", count}, {"seconds", seconds}});
    result.merge(percentiles(batch.latencies()));
    if (verify) {
        verify();
    }
    print(result);
    awaitRunner(options); // keeps the connections open while the server counts its memory
    std::_Exit(EXIT_SUCCESS);
}

void serve(const Options& options, const std::string& address, const std::function<void()>& loop) {
    if (!loop) {
        watchServer(options, address);
    }
    std::thread([options, address] { watchServer(options, address); }).detach();
    loop();
    std::_Exit(EXIT_FAILURE);
}

void fail(const std::exception_ptr& error) {
    try {
        std::rethrow_exception(error);
    } catch (const std::exception& cause) {
        std::cerr << cause.what() << '\n';
    }
    std::_Exit(EXIT_FAILURE);
}

} // namespace bench
