// Reporter: the way to the user's log and dead-letter hooks.
//
// Threads: any, with no lock held.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>

#include <missive/api/config.hpp>
#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/spin_lock.hpp>
#include <missive/detail/base/spin_wait.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/detail/dispatch/context.hpp>
#include <missive/detail/pool/driver.hpp>

namespace missive::detail {

// Warnings that can come in floods. Each is limited apart, so that one cannot hide another.
enum class Topic : std::uint8_t { DeadLetters, Handlers, Peers };

class Reporter {
public:
    Reporter(RpcEnvConfig& config, const Driver& clock) : config_(config), clock_(clock) {}

    [[gnu::cold]] void log(LogLevel level, std::initializer_list<Phrase> phrases) noexcept {
        const std::string line = printable(join({"[", config_.name, "] ", join(phrases)}));
        if (!call(config_.onLog, level, line) && level == LogLevel::Warning) {
            static_cast<void>(std::fprintf(stderr, "missive: %s\n", line.c_str()));
        }
    }

    [[gnu::cold]] void warn(Topic topic, std::initializer_list<Phrase> phrases) noexcept {
        Ration& ration = rations_[static_cast<std::size_t>(topic)];
        const TimePoint now = clock_.now();
        Locked guard(lockOf(ration));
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

    // The user's code has thrown, and no onError has taken it.
    [[gnu::cold]] void uncaught(const std::exception_ptr& error,
                                std::initializer_list<Phrase> phrases) noexcept {
        warn(Topic::Handlers, phrases);
        if (onUncaught) {
            call(onUncaught, join({"[", config_.name, "] ", join(phrases)}), error);
        }
    }

    // Set before the first endpoint is. Unlike the log, it is not rationed.
    std::function<void(const std::string&, const std::exception_ptr&)> onUncaught;

    [[gnu::cold]] void deadLetter(const DeadLetter& letter) noexcept {
        deadLetters_ += letter.count;
        if (!call(config_.onDeadLetter, letter)) {
            warn(Topic::DeadLetters, {letter.count, " dead letter",
                                      letter.count == 1 ? ": " : "s: ", letter.reason.what()});
        }
    }

    std::uint64_t deadLetters() const noexcept { return deadLetters_; }

    // Refs outlive their env, but what its hooks refer to may not: from here on, use the defaults.
    [[gnu::cold]] void dropHooks() noexcept {
        if (origin_.isInherited()) {
            dropped_ = true; // `callers_` counts threads that this process does not have
            return;
        }
        for (Ration& ration : rations_) {
            admitWithheld(ration);
        }
        // Sequentially consistent with call(): it sees the flag, or this sees its count.
        dropped_ = true;
        const bool isInHook = isInsideHook();
        for (SpinWait wait; callers_ != (isInHook ? 1 : 0);) {
            wait.pause();
        }
        if (!isInHook) {
            config_.onLog = nullptr;
            config_.onDeadLetter = nullptr;
        }
    }

private:
    static constexpr unsigned linesPerSecond = 10;

    struct Ration {
        SpinLock lock;
        TimePoint renewal;
        unsigned left = 0;
        std::uint64_t withheld = 0;
    };

    struct HookCall {
        const Reporter* reporter;
        const HookCall* outer;
    };

    SpinLock& lockOf(Ration& ration) const noexcept {
        return origin_.isInherited() ? forkLock : ration.lock;
    }

    static const HookCall*& innermost() noexcept {
        static constinit thread_local const HookCall* call = nullptr;
        return call;
    }

    bool isInsideHook() const noexcept {
        const HookCall* call = innermost();
        while (call != nullptr && call->reporter != this) {
            call = call->outer;
        }
        return call != nullptr;
    }

    [[gnu::cold]] void admitWithheld(Ration& ration) noexcept {
        Locked guard(lockOf(ration));
        const std::uint64_t count = std::exchange(ration.withheld, 0);
        guard.unlock();
        if (count > 0) {
            log(LogLevel::Warning, {count, " more warnings of a kind were left out"});
        }
    }

    // False if the default must stand in: there is no hook, it threw, or it led back to itself.
    template <class Hook, class... Args>
    bool call(const Hook& hook, const Args&... args) noexcept {

        ++callers_;
        bool called = !dropped_ && !isInsideHook() && hook;
        if (called) {
            const HookCall call{this, innermost()};
            const Scoped reentry(innermost(), &call);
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
    const Driver& clock_;
    ProcessStamp origin_;
    std::array<Ration, 3> rations_;
    std::atomic<std::uint64_t> deadLetters_{0};
    std::atomic<unsigned> callers_{0};
    std::atomic<bool> dropped_{false};
};

} // namespace missive::detail
