// The parts of workloads that are the same for every contender.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>

#include "harness/batch.hpp"
#include "harness/options.hpp"

namespace bench {

// How long a handler blocks after it has sent: far longer than any delay that is acceptable.
inline constexpr std::chrono::milliseconds blockingTime{20};

// Calls `send` with each sender's number, each on a plain thread of its own, and waits for all.
void onSenderThreads(const Options& options, const std::function<void(Count sender)>& send);

// Measures --seconds of doing nothing, after one `ask` has shown that the contender is up.
[[noreturn]] void measureIdle(const Options& options, const std::function<Count(Pair)>& ask);

// Writes the file that a download server offers.
std::filesystem::path makeServedFile(const Options& options);

// Measures downloads, each into a new file, and then compares every byte.
[[noreturn]] void
measureDownloads(const Options& options,
                 const std::function<void(const std::filesystem::path&)>& download);

// Returns `value` after so many dependent multiplications, which the compiler cannot skip.
Count afterWork(Count steps, Count value);

} // namespace bench
