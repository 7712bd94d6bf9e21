// Options: the command line that every benchmark program shares. `--help` explains each field.
#pragma once

#include <cstdint>
#include <string>

namespace bench {

using Count = std::int64_t;

struct Options {
    bool serve = false;
    std::string host = "127.0.0.1";
    std::string connect;
    std::string directory = ".";

    double seconds = 1;
    Count count = 0;
    Count rate = 0;

    Count bytes = 16;
    Count work = 0;
    Count inFlight = 1;
    Count connections = 1;
    Count endpoints = 1;
    Count senders = 1;
    Count threads = 0;

    bool latencies = false;
    bool oneCore = false;
    bool supervised = false;
};

} // namespace bench
