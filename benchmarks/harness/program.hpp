// A benchmark program is a list of workloads. This library's main() runs the one that is named.
#pragma once

#include <map>
#include <string>

#include "harness/options.hpp"

namespace bench {

struct Workload {
    using Half = void (*)(const Options&);
    Half client = nullptr; // ends in measure()
    Half server = nullptr; // ends in serve(); none for a workload within one process
};

using Workloads = std::map<std::string, Workload>;

// Each program defines this.
Workloads workloads();

} // namespace bench
