// PrivateSockets: the sockets that the child of a fork() must not keep. With its copy, a port would
// stay bound and a connection open after the parent has closed them.
//
// Asio closes sockets in many places, so none is ever taken off the list. Instead each descriptor
// is noted with its inode, which tells whether the number has since been used for something else.
//
// Threads: any.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <new>
#include <utility>

#if !defined(_WIN32)
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <missive/detail/base/fork.hpp>

namespace missive::detail {

#if !defined(_WIN32)

class [[gnu::visibility("default")]] PrivateSockets {
public:
    // `open` returns a descriptor, or -1, without waiting. No fork comes between that and the note.
    template <std::invocable Open>
    static int add(const Open& open) noexcept {
        const Locked guard(forkLock);
        const int descriptor = open();
        if (descriptor >= 0 && makeRoomFor(static_cast<std::size_t>(descriptor))) {
            inodes_[descriptor] = inodeOf(descriptor);
        }
        return descriptor;
    }

    static void add(int descriptor) noexcept {
        add([descriptor] { return descriptor; });
    }

private:
    // 0 if it is no socket, or the system does not number those.
    static ino_t inodeOf(int descriptor) noexcept {
        struct stat status{};
        return ::fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
    }

    [[gnu::noinline]] static bool makeRoomFor(std::size_t descriptor) noexcept {
        if (descriptor >= size_) {
            const std::size_t size = std::max<std::size_t>(2 * descriptor, 1024);
            auto* const larger = new (std::nothrow) ino_t[size]();
            if (larger == nullptr) {
                return false;
            }
            std::copy_n(inodes_, std::exchange(size_, size), larger);
            delete[] std::exchange(inodes_, larger);
        }
        return true;
    }

    // The numbers stay taken, by a pipe that has ended. The application's io_context may still know
    // them: notify_fork() fails on one that is closed, and a new file must not get their events.
    static void dropAll() noexcept {
        std::array<int, 2> pipe{-1, -1};
        if (size_ > 0 && ::pipe(pipe.data()) == 0) {
            ::close(pipe[1]);
        }
        for (int descriptor = 0; std::cmp_less(descriptor, size_); ++descriptor) {
            if (inodes_[descriptor] == 0 || inodes_[descriptor] != inodeOf(descriptor)) {
                continue;
            }
            if (::dup2(pipe[0], descriptor) < 0) {
                ::close(descriptor);
            } else {
                ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
            }
        }
        if (pipe[0] >= 0) {
            ::close(pipe[0]);
        }
    }

    // By descriptor, under forkLock. Never freed: an env may outlast the static destructors.
    static inline constinit ino_t* inodes_ = nullptr;
    static inline constinit std::size_t size_ = 0;
    static inline const AtFork atFork_{dropAll};
};

#else

struct PrivateSockets {
    static void add(auto /*handle*/) noexcept {}
};

#endif

} // namespace missive::detail
