// ThreadState: what a new thread inherits from the one that starts it, kept for threads that some
// other thread will start. That is the floating-point environment, the signal mask, and on Linux
// the affinity, the scheduling policy and the nice value.
//
// A priority can be raised only with privileges. Without them the new thread keeps its starter's.
#pragma once

#include <cfenv>
#include <thread>
#include <utility>

#if !defined(_WIN32)
#include <csignal>

#include <pthread.h>
#endif
#if defined(__linux__)
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <missive/detail/base/cores.hpp>
#include <missive/detail/base/function.hpp>

namespace missive::detail {

#if defined(__linux__)

// It makes the system calls itself, since glibc's pthread functions answer from a cache and musl
// refuses the sched ones.
class Scheduling {
public:
    Scheduling() noexcept {
        sched_getaffinity(0, sizeof cores_, cores_.data());
        syscall(SYS_sched_getparam, 0, &priority_);
        // With this flag, a thread does not pass a raised priority on.
        if ((policy_ & SCHED_RESET_ON_FORK) != 0) {
            policy_ = SCHED_OTHER;
            priority_ = {};
            nice_ = nice_ < 0 ? 0 : nice_;
        }
    }

    // Sets only what differs, because a sandbox may end a process that makes these calls at all.
    void apply() const noexcept {
        const Scheduling current;
        if (!CPU_EQUAL_S(sizeof cores_, cores_.data(), current.cores_.data())) {
            sched_setaffinity(0, sizeof cores_, cores_.data());
        }
        if (policy_ != current.policy_ ||
            priority_.sched_priority != current.priority_.sched_priority) {
            syscall(SYS_sched_setscheduler, 0, policy_, &priority_);
        }
        if (nice_ != current.nice_) {
            setpriority(PRIO_PROCESS, 0, nice_);
        }
    }

private:
    CoreMask cores_{};
    long policy_ = syscall(SYS_sched_getscheduler, 0);
    sched_param priority_{};
    int nice_ = getpriority(PRIO_PROCESS, 0);
};

#else

struct Scheduling {
    void apply() const noexcept {}
};

#endif

#if !defined(_WIN32)

class SignalMask {
public:
    SignalMask() noexcept { pthread_sigmask(SIG_BLOCK, nullptr, &blocked_); }
    void apply() const noexcept { pthread_sigmask(SIG_SETMASK, &blocked_, nullptr); }
    void applyInAddition() const noexcept { pthread_sigmask(SIG_BLOCK, &blocked_, nullptr); }

private:
    sigset_t blocked_{};
};

#else

struct SignalMask {
    void apply() const noexcept {}
    void applyInAddition() const noexcept {}
};

#endif

class ThreadState {
public:
    // That of the calling thread.
    ThreadState() noexcept { std::fegetenv(&floatingPoint_); }

    // Any thread. Throws std::system_error if no thread can be started.
    [[gnu::cold]] std::thread startThread(Action body) const {
        const struct Restorer {
            SignalMask callers;
            ~Restorer() { callers.apply(); }
        } restorer{};
        // The new thread must not take an unwanted signal even before its first instruction.
        signals_.applyInAddition();
        return std::thread(Action([state = *this, body = std::move(body)] {
            state.scheduling_.apply();
            state.signals_.apply();
            std::fesetenv(&state.floatingPoint_);
            body();
        }));
    }

private:
    Scheduling scheduling_{};
    SignalMask signals_{};
    std::fenv_t floatingPoint_{};
};

} // namespace missive::detail
