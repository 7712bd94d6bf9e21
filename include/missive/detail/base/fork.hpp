// What fork() does to the library.
//
// The child has a copy of every env, but none of the threads that ran it. Those may have held any
// of its locks, over data that was half changed. So the child neither uses nor destroys what it has
// inherited: each way into an env first asks isInherited(), and then acts as if it had shut down.
#pragma once

#include <cstdint>

#if !defined(_WIN32)
#include <pthread.h>
#endif

#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

// How many forks have led to this process. It changes only while there is one thread.
[[gnu::visibility("default")]] inline constinit std::uint16_t forkDepth = 0;

// fork() waits for this lock, so a child finds it free and what it guards whole.
[[gnu::visibility("default")]] inline constinit SpinLock forkLock;

// Remembers in which process it was made.
class ProcessStamp {
public:
    [[gnu::always_inline]] bool isInherited() const noexcept {
        return static_cast<std::int16_t>(forkDepth - depth_) > 0; // the count may wrap
    }

private:
    std::uint16_t depth_ = forkDepth;
};

// Has functions called around each fork(). Make it an inline variable: a function's static could be
// in the middle of its initialisation on another thread, and would stay so in the child.
struct AtFork {
    using Handler = void (*)();

    explicit AtFork([[maybe_unused]] Handler inChild, [[maybe_unused]] Handler before = nullptr,
                    [[maybe_unused]] Handler inParent = nullptr) noexcept {
#if !defined(_WIN32)
        pthread_atfork(before, inParent, inChild);
#endif
    }
};

[[gnu::visibility("default")]] inline const AtFork countForks(
    [] {
        ++forkDepth;
        forkLock.unlock();
    },
    [] { forkLock.lock(); }, [] { forkLock.unlock(); });

} // namespace missive::detail
