// ThreadProbe: tells whether another thread is blocked, or is computing or waiting for a core.
//
// Threads: attach() is for the thread to be probed, and isBlocked() for one other.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <string>
#include <utility>

#if defined(__linux__)
#include <pthread.h>
#include <unistd.h>
#endif

#include <missive/detail/base/system.hpp>

namespace missive::detail {

#if defined(__linux__)

class ThreadProbe {
public:
    void attach() noexcept {
        clockid_t clock{};
        pthread_getcpuclockid(pthread_self(), &clock);
        cpuClock_ = clock;
        threadId_ = gettid();
    }
    void detach() noexcept { threadId_ = 0; }

    // `rounds` says for how long the thread has been in one job, in steps of about 600 us.
    [[gnu::cold]] bool isBlocked(std::uint32_t rounds) {
        const int threadId = threadId_;
        if (threadId == 0) {
            return false;
        }
        if (rounds <= std::exchange(lastRound_, rounds)) {
            sample_.reset();
            seemsBlocked_ = false;
        }
        // Only a thread that is on a core right now gains CPU time between two readings.
        if (const auto before = cpuTime(); cpuTime() > before) {
            sample_.reset();
            return seemsBlocked_ = false;
        }
        const std::string stat =
            readKernelFile("/proc/self/task/" + std::to_string(threadId) + "/stat").value_or("");
        const std::size_t nameEnd = stat.rfind(") ");
        return nameEnd != std::string::npos ? stat[nameEnd + 2] != 'R' : usesNoCpu(rounds);
    }

private:
    struct Sample {
        std::uint32_t round;
        std::chrono::nanoseconds cpuTime;
    };

    std::chrono::nanoseconds cpuTime() const noexcept {
        timespec time{};
        clock_gettime(cpuClock_, &time);
        return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    }

    // For when /proc is missing, or no descriptor is left to read it. A thread that waits for a
    // core uses no CPU time either, so this looks at a span of many time slices.
    bool usesNoCpu(std::uint32_t rounds) {
        constexpr std::uint32_t shortestSpan = 80;
        constexpr std::chrono::microseconds leastPerRound{20}; // a handler that polls uses less
        const Sample latest{rounds, cpuTime()};
        if (!sample_) {
            sample_ = latest;
        } else if (const std::uint32_t span = rounds - sample_->round; span >= shortestSpan) {
            seemsBlocked_ = latest.cpuTime - sample_->cpuTime < span * leastPerRound;
            sample_ = latest;
        }
        return seemsBlocked_;
    }

    std::atomic<int> threadId_{0};
    std::atomic<clockid_t> cpuClock_{};
    std::uint32_t lastRound_ = 0;
    std::optional<Sample> sample_;
    bool seemsBlocked_ = false;
};

#else

// Here a long computation counts as blocking.
class ThreadProbe {
public:
    void attach() noexcept { isAttached_ = true; }
    void detach() noexcept { isAttached_ = false; }
    [[gnu::cold]] bool isBlocked(std::uint32_t /*rounds*/) const noexcept { return isAttached_; }

private:
    std::atomic<bool> isAttached_{false};
};

#endif

} // namespace missive::detail
