// The entry point of every benchmark program: reads the command line and runs one workload.
#include <cstdlib>
#include <exception>
#include <iostream>
#include <string>

#include <CLI/CLI.hpp>

#include "harness/measure.hpp"
#include "harness/process.hpp"
#include "harness/program.hpp"

namespace bench {
namespace {

void declare(CLI::App& app, Options& options) {
    app.option_defaults()->always_capture_default();
    app.add_flag("--serve", options.serve, "Be the server half, and print its address");
    app.add_option("--host", options.host, "The IPv4 address that the server listens on");
    app.add_option("--connect", options.connect, "The address that the server printed");
    app.add_option("--directory", options.directory, "Where files and Unix sockets go");
    app.add_option("--seconds", options.seconds, "How long the timed run should last")
        ->check(CLI::PositiveNumber);

    const auto number = [&](const char* name, Count& value, Count least, const char* help) {
        app.add_option(name, value, help)->check(CLI::Range(least, Count{1'000'000'000}));
    };
    number("--count", options.count, 0, "Time exactly this many messages, with no warm-up");
    number("--rate", options.rate, 0, "Messages per second; 0 is as many as possible");
    number("--bytes", options.bytes, 0, "The size of a payload or file");
    number("--work", options.work, 0,
           "Steps of arithmetic that a message costs missive's receiver");
    number("--in-flight", options.inFlight, 1, "Asks or tokens under way at once");
    number("--connections", options.connections, 1, "Connections that share the asks");
    number("--endpoints", options.endpoints, 1, "Endpoints that share the asks or form the ring");
    number("--senders", options.senders, 1, "Threads or endpoints that share a stream");
    number("--threads", options.threads, 0, "Workers; 0 is the library's default");

    app.add_flag("--latencies", options.latencies, "Report percentiles of the time per ask");
    app.add_flag("--one-core", options.oneCore, "Run on the first core only");
    app.add_flag("--supervised", options.supervised, "Keep step with the runner");
}

int run(int argc, char** argv) {
    const Workloads known = workloads();
    std::string name;
    Options options;
    CLI::App app("Runs one workload for one contender. `missive-bench --commands` has examples.");
    app.add_option("workload", name)->required()->check(CLI::IsMember(known));
    declare(app, options);
    CLI11_PARSE(app, argc, argv);

    const Workload& workload = known.at(name);
    const bool isHalf = options.serve || !options.connect.empty();
    if (isHalf != (workload.server != nullptr)) {
        std::cerr << name << (isHalf ? " takes no" : " needs") << " --serve or --connect\n";
        return EXIT_FAILURE;
    }
    raiseDescriptorLimit();
    if (options.supervised) {
        dieWithParent();
    }
    if (options.oneCore) {
        pinToCore(0);
    }
    (options.serve ? workload.server : workload.client)(options);
    return EXIT_FAILURE; // a half that succeeds ends the process itself
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    try {
        return bench::run(argc, argv);
    } catch (...) {
        bench::fail(std::current_exception());
    }
}
