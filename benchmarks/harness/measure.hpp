// The two halves of a measurement. Each prints its figures as a line of JSON and ends the process,
// so that no contender needs code for shutting down.
//
// With --supervised, a half waits for a line on its input before and after the timed run. That is
// how the runner gives a client and its server, on any machine, the same window.
#pragma once

#include <exception>
#include <functional>
#include <string>

#include "harness/batch.hpp"
#include "harness/options.hpp"

namespace bench {

// Times `start`, which sets a batch going, until the batch is settled. Without --count, growing
// batches first warm the contender up and find the count that lasts --seconds. `verify` is not
// timed.
[[noreturn]] void measure(Batch& batch, const std::function<void()>& start,
                          const std::function<void()>& verify = {});

// Prints the address to give to the client's --connect, then measures this process as a server.
// `loop`, if there is one, runs on the calling thread.
[[noreturn]] void serve(const Options& options, const std::string& address,
                        const std::function<void()>& loop = {});

// Ends the process, from any thread, rather than leave a batch that will never be settled.
[[noreturn]] void fail(const std::exception_ptr& error);

} // namespace bench
