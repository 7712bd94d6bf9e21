// What the harness asks of Linux about its own process.
#pragma once

#include <cstddef>

#include "harness/options.hpp"

namespace bench {

// Of all threads, in user and kernel mode.
double cpuSeconds();

// After freed memory has gone back to the system, so that only what is in use counts.
Count residentBytes();

Count peakResidentBytes();
void forgetPeakResidentBytes();

// Confines this thread, and those that it starts, to the n-th core that it may use.
void pinToCore(std::size_t n);

void raiseDescriptorLimit();

// Even a runner that is killed leaves no process behind.
void dieWithParent();

// Returns the result of a system call, or throws its error.
long checked(long result, const char* call);

} // namespace bench
