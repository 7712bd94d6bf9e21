// Reporter: the way to the user's log and dead-letter hooks.
//
// Threads: any, with no lock held.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include <missive/core/config.hpp>
#include <missive/core/spin_lock.hpp>
#include <missive/core/text.hpp>
#include <missive/dispatch/context.hpp>

namespace missive::detail {

// Warnings that can come in floods. Each is limited apart, so that one cannot hide another.
enum class Topic : std::uint8_t { DeadLetters, Handlers, Peers };

class Reporter {
public:
    explicit Reporter(RpcEnvConfig& config) : config_(config) {}

    void log(LogLevel level, std::initializer_list<Phrase> phrases) noexcept {
        const std::string line = printable(join({"[", config_.name, "] ", join(phrases)}));
        if (!call(config_.onLog, level, line) && level == LogLevel::Warning) {
            static_cast<void>(std::fprintf(stderr, "missive: %s\n", line.c_str()));
        }
    }

    void warn(Topic topic, std::initializer_list<Phrase> phrases) noexcept {
        Ration& ration = rations_[static_cast<std::size_t>(topic)];
        const TimePoint now = std::chrono::steady_clock::now();
        std::unique_lock guard(ration.lock);
        if (now >= ration.renewal) {
            ration.renewal = now + std::chrono::seconds(1);
            ration.left = linesPerSecond;
        }
        if (ration.left == 0) {
            ++ration.withheld;
            return;
        }
        --ration.left;
        guard.unlock();
        admitWithheld(ration);
        log(LogLevel::Warning, phrases);
    }

    void deadLetter(const DeadLetter& letter) noexcept {
        deadLetters_ += letter.count;
        if (!call(config_.onDeadLetter, letter)) {
            warn(Topic::DeadLetters, {letter.count, " dead letter",
                                      letter.count == 1 ? ": " : "s: ", letter.reason.what()});
        }
    }

    std::uint64_t deadLetters() const noexcept { return deadLetters_; }

    // Refs outlive their env, but what its hooks refer to may not: from here on, use the defaults.
    void dropHooks() noexcept {
        for (Ration& ration : rations_) {
            admitWithheld(ration);
        }
        // Sequentially consistent with call(): it sees the flag, or this sees its count.
        dropped_ = true;
        while (callers_ != 0) {
            std::this_thread::yield();
        }
        config_.onLog = nullptr;
        config_.onDeadLetter = nullptr;
    }

private:
    static constexpr unsigned linesPerSecond = 10;

    struct Ration {
        SpinLock lock;
        TimePoint renewal;
        unsigned left = 0;
        std::uint64_t withheld = 0;
    };

    void admitWithheld(Ration& ration) noexcept {
        std::unique_lock guard(ration.lock);
        const std::uint64_t count = std::exchange(ration.withheld, 0);
        guard.unlock();
        if (count > 0) {
            log(LogLevel::Warning, {count, " more warnings of a kind were left out"});
        }
    }

    // False if the default must stand in: there is no hook, it threw, or it led back to itself.
    template <class Hook, class... Args>
    bool call(const Hook& hook, const Args&... args) noexcept {
        static constinit thread_local bool inside = false;
        ++callers_;
        bool called = !dropped_ && !inside && hook;
        if (called) {
            const Scoped reentry(inside, true);
            const Scoped context(currentContext, Context{.mayBlock = false});
            try {
                hook(args...);
            } catch (...) {
                called = false;
            }
        }
        --callers_;
        return called;
    }

    RpcEnvConfig& config_;
    std::array<Ration, 3> rations_;
    std::atomic<std::uint64_t> deadLetters_{0};
    std::atomic<unsigned> callers_{0};
    std::atomic<bool> dropped_{false};
};

} // namespace missive::detail
