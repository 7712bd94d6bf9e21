// The options of setupEndpoint and spawn, which come before the constructor's arguments.
#pragma once

#include <chrono>
#include <cstddef>

#include <missive/api/time.hpp>

namespace missive {

// The endpoint has a thread of its own, which runs nothing else.
struct Isolated {};

// Its handlers run at once on several threads, in no order. It must guard its own state.
struct Concurrent {};

// When a handler throws, the endpoint is built anew from the same arguments. It keeps its name, its
// refs and its queued messages.
struct Restart {
    std::size_t maxRestarts = 10; // in a row; the next failure stops the endpoint
    Timespan minBackoff = std::chrono::milliseconds(10);
    Timespan maxBackoff = std::chrono::seconds(5);
    Timespan resetAfter = std::chrono::minutes(1); // a run this long ends the row
};

} // namespace missive
