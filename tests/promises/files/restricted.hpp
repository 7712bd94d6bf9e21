// Ways to take something from one thread, and from the workers of the envs that it makes.
#pragma once

#if defined(__linux__)

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <doctest/doctest.h>

namespace file_transfer {

// Returns whether it could be imposed.
using Restriction = std::function<bool()>;

inline constexpr uid_t plainUser = 61'001;
inline constexpr gid_t plainGroup = 61'002;

// Towards files, the thread is that user and has none of root's privileges.
inline bool asPlainUser() {
    ::setfsgid(plainGroup);
    ::setfsuid(plainUser);
    return static_cast<uid_t>(::setfsuid(plainUser)) == plainUser;
}

// The system call fails with `error` if its third argument has all of `flags`.
inline Restriction failing(std::uint32_t call, std::uint32_t error, std::uint32_t flags = 0) {
    return [=] {
        auto steps = std::to_array<sock_filter>({
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
            BPF_STMT(BPF_ALU | BPF_AND | BPF_K, flags),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, flags, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        });
        const sock_fprog filter{static_cast<unsigned short>(steps.size()), steps.data()};
        return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
               ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
    };
}

// Runs `body` on a thread under `restriction`, or says that it is skipped.
inline void restricted(const Restriction& restriction, const std::function<void()>& body) {
    std::async(std::launch::async, [&] {
        if (restriction()) {
            body();
        } else {
            MESSAGE("skipped: this process may not change its user or filter its system calls");
        }
    }).get();
    ::prctl(PR_SET_DUMPABLE, 1); // a change of user clears this for the whole process
}

} // namespace file_transfer

#endif
