// The system calls behind process.hpp.
#include "harness/process.hpp"

#include <cerrno>
#include <csignal>
#include <ctime>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

#include <malloc.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

namespace bench {
namespace {

Count statusBytes(const std::string& field) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with(field)) {
            return std::stoll(line.substr(field.size())) * 1024;
        }
    }
    throw std::runtime_error("/proc/self/status has no " + field);
}

} // namespace

double cpuSeconds() {
    return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
}

Count residentBytes() {
    malloc_trim(0);
    return statusBytes("VmRSS:");
}

Count peakResidentBytes() {
    return statusBytes("VmHWM:");
}

void forgetPeakResidentBytes() {
    std::ofstream("/proc/self/clear_refs") << "5";
}

void pinToCore(std::size_t n) {
    cpu_set_t cores;
    checked(sched_getaffinity(0, sizeof cores, &cores), "sched_getaffinity");
    for (std::size_t core = 0, seen = 0; core < CPU_SETSIZE; ++core) {
        if (CPU_ISSET(core, &cores) && seen++ != n) {
            CPU_CLR(core, &cores);
        }
    }
    checked(sched_setaffinity(0, sizeof cores, &cores), "sched_setaffinity");
}

void raiseDescriptorLimit() {
    rlimit limit{};
    checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = limit.rlim_max;
    checked(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

void dieWithParent() {
    checked(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
}

long checked(long result, const char* call) {
    if (result < 0) {
        throw std::system_error(errno, std::generic_category(), call);
    }
    return result;
}

} // namespace bench
