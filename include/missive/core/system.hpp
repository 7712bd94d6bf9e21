// What the library asks of the operating system beyond Asio and the standard library.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>

#if defined(__linux__)
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#else
#include <random>
#endif

namespace missive::detail {

#if defined(__linux__)

// The start of a file under /proc or /sys; empty if there is none.
inline std::string readKernelFile(const std::string& path) {
    std::array<char, 128> text{};
    std::size_t size = 0;
    if (std::FILE* file = std::fopen(path.c_str(), "re")) {
        size = std::fread(text.data(), 1, text.size(), file);
        static_cast<void>(std::fclose(file));
    }
    return {text.data(), size};
}

// The affinity mask, capped by a container's CPU quota.
inline std::size_t usableCores() {
    cpu_set_t mask;
    std::size_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                            ? static_cast<std::size_t>(CPU_COUNT(&mask))
                            : std::thread::hardware_concurrency();
    const std::string limit = readKernelFile("/sys/fs/cgroup/cpu.max");
    char* rest = nullptr;
    const std::size_t quota = std::strtoul(limit.c_str(), &rest, 10);
    const std::size_t period = std::strtoul(rest, nullptr, 10);
    if (quota > 0 && period > 0) {
        cores = std::min(cores, (quota + period - 1) / period);
    }
    return std::max<std::size_t>(cores, 1);
}

inline void nameThisThread(std::string_view name) {
    constexpr std::size_t longest = 15;
    pthread_setname_np(pthread_self(), std::string(name.substr(0, longest)).c_str());
}

inline int thisThreadId() noexcept {
    return gettid();
}

inline std::uint64_t randomNumber() {
    std::uint64_t number = 0;
    if (getentropy(&number, sizeof number) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot get a random number");
    }
    return number;
}

// CPU time cannot tell: a thread that is merely waiting for a core uses none either.
inline bool isThreadBlocked(int threadId) {
    const std::string stat =
        readKernelFile("/proc/self/task/" + std::to_string(threadId) + "/stat");
    const std::size_t nameEnd = stat.rfind(") ");
    return nameEnd == std::string::npos || stat[nameEnd + 2] != 'R';
}

#else

inline std::size_t usableCores() {
    return std::max(std::thread::hardware_concurrency(), 1U);
}
inline void nameThisThread(std::string_view /*name*/) {}
inline int thisThreadId() noexcept {
    return 1;
}
inline std::uint64_t randomNumber() {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
}
inline bool isThreadBlocked(int /*threadId*/) {
    return true;
}

#endif

} // namespace missive::detail
