// File, and the functions on paths, for every system but Windows. See file_status.hpp.
//
// Threads: one at a time for each File. Ownership: a File owns its descriptor.
#pragma once

#include <missive/addons/files/file_status.hpp>
#include <missive/api/bytes.hpp>

#if !defined(_WIN32)

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

namespace missive::detail {

template <class Call>
auto systemCall(const Call& call) {
    for (;;) {
        if (const auto result = call(); result >= 0) {
            return result;
        }
        if (errno != EINTR) {
            throw std::runtime_error(std::generic_category().message(errno));
        }
    }
}

// Absolute, with every link followed. Empty if the path leads nowhere.
inline std::string realPath(const std::string& path) {
    const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), std::free);
    return real ? real.get() : "";
}

inline FileKind kindAt(const std::string& path) noexcept {
    struct stat status{};
    if (::stat(path.c_str(), &status) != 0) {
        return FileKind::Missing;
    }
    if (S_ISDIR(status.st_mode)) {
        return FileKind::Directory;
    }
    return S_ISREG(status.st_mode) ? FileKind::Regular : FileKind::Other;
}

inline void renameOver(const std::string& from, const std::string& to) {
    systemCall([&] { return std::rename(from.c_str(), to.c_str()); });
}

inline void removeFile(const std::string& path) noexcept {
    ::unlink(path.c_str());
}

// For a file name that nobody can guess.
inline std::uint64_t randomNameBits() {
    std::uint64_t bits = 0;
    systemCall([&] { return ::getentropy(&bits, sizeof bits); });
    return bits;
}

class File {
public:
    File() = default;
    File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
    File& operator=(File other) noexcept {
        std::swap(descriptor_, other.descriptor_);
        return *this;
    }
    ~File() {
        if (descriptor_ >= 0) {
            ::close(descriptor_);
        }
    }

    // Opens the real path `path`, which is `root` or below it. No link is followed from the root
    // down, so one that has appeared since the path was resolved cannot lead elsewhere.
    static File openBeneath(const std::string& root, const std::string& path) {
        File directory;
        std::size_t start = 0;
        for (std::size_t end = root.size(); end < path.size(); end = path.find('/', start)) {
            directory = directory.open(path.substr(start, end - start), O_DIRECTORY | passThrough);
            start = path.find_first_not_of('/', end);
        }
        // Without O_NONBLOCK, a FIFO that has taken the file's place would wait for a writer.
        return directory.open(path.substr(start), O_RDONLY | O_NONBLOCK | O_NOCTTY);
    }

    // A new file that is to take the place of `replaced`, which need not exist.
    static File create(const std::string& path, const std::string& replaced) {
        return File().open(path, O_WRONLY | O_CREAT | O_EXCL, modeToReplace(replaced));
    }

    // The same without a name until link(), so that it goes with the process. None if the system,
    // or that directory, has no such files.
    static std::optional<File> createUnnamed([[maybe_unused]] const std::string& replaced) {
#if defined(O_TMPFILE)
        struct stat status{};
        if (::stat(ownDescriptors, &status) == 0) { // /proc may not be mounted
            File file;
            file.descriptor_ = ::open((directoryOf(replaced) + '.').c_str(),
                                      O_WRONLY | O_TMPFILE | O_CLOEXEC, modeToReplace(replaced));
            if (file.descriptor_ >= 0) {
                return file;
            }
        }
#endif
        return std::nullopt;
    }

    FileStatus status() const {
        struct stat status{};
        systemCall([&] { return ::fstat(descriptor_, &status); });
        demand(S_ISREG(status.st_mode), notRegular);
        const auto wide = [](auto number) { return static_cast<std::uint64_t>(number); };
#if defined(__APPLE__)
        const std::array times{status.st_mtimespec, status.st_ctimespec};
#else
        const std::array times{status.st_mtim, status.st_ctim};
#endif
        return {wide(status.st_size),
                {wide(status.st_dev), wide(status.st_ino), wide(times[0].tv_sec),
                 wide(times[0].tv_nsec), wide(times[1].tv_sec), wide(times[1].tv_nsec)},
                std::chrono::seconds(times[1].tv_sec) +
                    std::chrono::microseconds(times[1].tv_nsec / 1000)};
    }

    std::size_t readSome(std::uint64_t offset, std::span<std::byte> into) const {
        return static_cast<std::size_t>(systemCall([&] {
            return ::pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
        }));
    }

    std::size_t writeSome(Bytes bytes) const {
        return static_cast<std::size_t>(
            systemCall([&] { return ::write(descriptor_, bytes.data(), bytes.size()); }));
    }

    // Returns once the contents would survive a loss of power, if the file system can tell.
    void sync() const {
#if defined(F_FULLFSYNC)
        if (::fcntl(descriptor_, F_FULLFSYNC) == 0) { // on macOS, fsync() leaves the drive's cache
            return;
        }
#endif
        systemCall([&] { return ::fsync(descriptor_) == 0 || errno == EINVAL ? 0 : -1; });
    }

    // Gives an unnamed file its name. Returns false if that is taken.
    bool link(const std::string& path) const {
        File copy; // closing any descriptor reports a failed write, and the name must come after
        copy.descriptor_ = systemCall([&] { return ::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0); });
        copy.close();
        const std::string self = ownDescriptors + std::to_string(descriptor_);
        bool isLinked = false;
        systemCall([&] {
            isLinked =
                ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
            return isLinked || errno == EEXIST ? 0 : -1;
        });
        return isLinked;
    }

    // A network file system may report a failed write only now.
    void close() {
        const int descriptor = std::exchange(descriptor_, -1);
        systemCall([&] { return ::close(descriptor) == 0 || errno == EINTR ? 0 : -1; });
    }

    int descriptor() const noexcept { return descriptor_; }

private:
    static constexpr const char* ownDescriptors = "/proc/thread-self/fd/";

    // Whoever opens a file keeps that access, so a replacement is private from the start.
    static mode_t modeToReplace(const std::string& path) noexcept {
        return kindAt(path) == FileKind::Missing ? 0666U : 0600U;
    }

#if defined(O_PATH)
    static constexpr int passThrough = O_PATH; // needs no permission to list the directory
#else
    static constexpr int passThrough = O_RDONLY;
#endif

    File open(const std::string& name, int flags, mode_t mode = 0) const {
        File file;
        file.descriptor_ = systemCall([&] {
            return ::openat(descriptor_ >= 0 ? descriptor_ : AT_FDCWD, name.c_str(),
                            flags | O_NOFOLLOW | O_CLOEXEC, mode);
        });
        return file;
    }

    int descriptor_ = -1;
};

} // namespace missive::detail

#endif
