// The files behind Unix domain sockets: their directory, and telling a live one from a stale one.
//
// POSIX only. Functions throw RpcError with InvalidConfig unless they say otherwise.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <asio/local/datagram_protocol.hpp>

#include <missive/api/error.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/transport/socket_calls.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail {

using Stat = struct ::stat;

[[noreturn]] inline void throwFileError(std::string_view action, const std::string& path) {
    const std::string cause = lastSystemError().message();
    throw RpcError(Errc::InvalidConfig,
                   join({"cannot ", action, " ", printable(path), ": ", cause}));
}

inline std::string defaultSocketDirectory() {
    const char* runtime = std::getenv("XDG_RUNTIME_DIR");
    return runtime != nullptr && runtime[0] == '/' ? join({runtime, "/missive"})
                                                   : join({"/tmp/missive-", ::geteuid()});
}

// Others may enter a new directory only if `socketMode` lets them use its sockets.
inline void makeSocketDirectory(const std::string& path, unsigned socketMode) {
    const bool ownerOnly = (socketMode & (S_IRWXG | S_IRWXO)) == 0;
    if (::mkdir(path.c_str(), ownerOnly ? 0700 : 0755) != 0 && errno != EEXIST) {
        throwFileError("create the socket directory", path);
    }
}

// Anyone can create a name under /tmp first, and would then own the sockets in it.
inline void requirePrivateDirectory(const std::string& path) {
    Stat status{};
    if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) ||
        status.st_uid != ::geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
        throw RpcError(Errc::InvalidConfig,
                       join({printable(path), " is not a directory that only this user can write "
                                              "to: remove it, or set UnixOptions::directory"}));
    }
}

// Keeps two processes from both finding a file stale, and one removing the other's replacement.
class DirectoryLock {
public:
    explicit DirectoryLock(const std::string& path)
        : descriptor_(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
        if (descriptor_ < 0) {
            throwFileError("open the socket directory", path);
        }
        while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
        }
    }
    DirectoryLock(const DirectoryLock&) = delete;
    DirectoryLock& operator=(const DirectoryLock&) = delete;
    ~DirectoryLock() {
        ::flock(descriptor_, LOCK_UN); // closing is not enough if a fork has copied the descriptor
        ::close(descriptor_);
    }

private:
    int descriptor_;
};

// Frees `path` if it is a socket whose process has gone. Returns whether the path is free.
inline bool clearStaleSocket(const IoExecutor& executor, const std::string& path) {
    Stat status{};
    if (::lstat(path.c_str(), &status) != 0) {
        return true;
    }
    // A live stream socket turns a datagram socket away as the wrong type, without seeing it.
    const asio::local::datagram_protocol::endpoint endpoint(path);
    asio::local::datagram_protocol::socket probe(executor);
    asio::error_code error = openSocket(probe, endpoint.protocol());
    if (!error) {
        probe.connect(endpoint, error);
    }
    return S_ISSOCK(status.st_mode) && error == asio::error::connection_refused &&
           ::unlink(path.c_str()) == 0;
}

// Owns the file of a socket that was just bound, and removes it unless another has taken its place.
class SocketFile {
public:
    explicit SocketFile(std::string path) : path_(std::move(path)) {
        ::lstat(path_.c_str(), &created_);
    }
    SocketFile(SocketFile&& other) noexcept
        : path_(std::exchange(other.path_, {})), created_(other.created_) {}
    SocketFile& operator=(SocketFile&&) = delete;
    ~SocketFile() { remove(); }

    void setMode(unsigned mode) const {
        if (::chmod(path_.c_str(), static_cast<mode_t>(mode)) != 0) {
            throwFileError("set the permissions of", path_);
        }
    }

    // Call it while the socket is open, so that no other file can have the same number.
    void remove() noexcept {
        Stat now{};
        if (::lstat(path_.c_str(), &now) == 0 && now.st_dev == created_.st_dev &&
            now.st_ino == created_.st_ino) {
            ::unlink(path_.c_str());
        }
        path_.clear();
    }

private:
    std::string path_;
    Stat created_{};
};

} // namespace missive::detail
