// Ends the file in which tools/join_programs.py joins missive's benchmarks. Each bench-missive-NAME
// is then a link to the one program, which tells them apart by the name that it was started with.
#include <cerrno>
#include <string>

#include "harness/program.hpp"

bench::Workloads bench::workloads() {
    const std::string name = program_invocation_short_name;
    return programs.at(name.substr(std::string("bench-missive-").size()))();
}
