// What the file server and downloads ask of the operating system. Paths are UTF-8 on Windows.
//
// A failure throws std::runtime_error with the bare cause. It holds no path, so a peer may see it.
// Files are not inherited by child processes.
#pragma once

#include <array>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#if defined(_WIN32)
#include <filesystem>
#include <winsock2.h> // brings windows.h, in the order that Asio needs
#else
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

#include <missive/api/bytes.hpp>

namespace missive::detail {

enum class FileKind : std::uint8_t { Missing, Regular, Directory, Other };

struct FileStatus {
    std::uint64_t size = 0;
    std::array<std::uint64_t, 6> marks{};  // which file it is, and when it last changed
    std::chrono::microseconds changedAt{}; // since 1970

    bool operator==(const FileStatus&) const = default;
};

// One text for what is missing and what is out of bounds, so that a peer cannot tell them apart.
inline constexpr const char* noSuchFile = "there is no such file";
inline constexpr const char* notRegular = "it is not a regular file";

inline void demand(bool holds, const char* complaint) {
    if (!holds) {
        throw std::runtime_error(complaint);
    }
}

#if defined(_WIN32)
inline constexpr const char* pathSeparators = "/\\";
#else
inline constexpr const char* pathSeparators = "/";
#endif

// Up to and with the last separator; empty for a bare name.
inline std::string directoryOf(const std::string& path) {
    return path.substr(0, path.find_last_of(pathSeparators) + 1);
}

#if !defined(_WIN32)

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

#else

inline void checkCall(bool hasSucceeded) {
    if (!hasSucceeded) {
        throw std::runtime_error(std::system_category().message(static_cast<int>(GetLastError())));
    }
}

inline std::filesystem::path widePath(const std::string& path) {
    return std::filesystem::path(std::u8string(path.begin(), path.end())).make_preferred();
}

inline FileKind kindAt(const std::string& path) {
    const DWORD attributes = GetFileAttributesW(widePath(path).c_str());
    if (attributes == INVALID_FILE_ATTRIBUTES) {
        return FileKind::Missing;
    }
    return (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? FileKind::Directory : FileKind::Regular;
}

inline void renameOver(const std::string& from, const std::string& to) {
    checkCall(MoveFileExW(widePath(from).c_str(), widePath(to).c_str(), MOVEFILE_REPLACE_EXISTING));
}

inline void removeFile(const std::string& path) noexcept {
    DeleteFileW(widePath(path).c_str());
}

class File {
public:
    File() = default;
    File(const std::string& path, DWORD access, DWORD disposition,
         SECURITY_ATTRIBUTES* security = nullptr) {
        const HANDLE handle = CreateFileW(
            widePath(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
            security, disposition, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
        checkCall(handle != INVALID_HANDLE_VALUE);
        handle_.reset(handle);
    }

    // The handle says where the path has really led.
    static File openBeneath(const std::string& /*root*/, const std::string& path) {
        File file(path, GENERIC_READ, OPEN_EXISTING);
        demand(file.realPath() == path, noSuchFile);
        return file;
    }

    // A new file, with the access list of the one that it is to replace.
    static File create(const std::string& path, const std::string& replaced) {
        const std::filesystem::path old = widePath(replaced);
        DWORD size = 0;
        GetFileSecurityW(old.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
        if (size == 0) { // there is no such file, or its file system has no access lists
            checkCall(GetLastError() != ERROR_ACCESS_DENIED);
            return {path, GENERIC_WRITE, CREATE_NEW};
        }
        const auto list = std::make_unique<std::byte[]>(size);
        checkCall(
            GetFileSecurityW(old.c_str(), DACL_SECURITY_INFORMATION, list.get(), size, &size));
        SECURITY_ATTRIBUTES security{sizeof security, list.get(), FALSE};
        return {path, GENERIC_WRITE, CREATE_NEW, &security};
    }

    // Windows has no files without a name.
    static std::optional<File> createUnnamed(const std::string& /*replaced*/) {
        return std::nullopt;
    }
    bool link(const std::string& /*path*/) const { return false; }

    std::string realPath() const {
        std::wstring wide(32'768, L'\0');
        wide.resize(GetFinalPathNameByHandleW(handle_.get(), wide.data(), 32'768, 0));
        const std::u8string text = std::filesystem::path(wide).u8string();
        std::string path(text.begin(), text.end());
        std::ranges::replace(path, '\\', '/');
        return path;
    }

    FileStatus status() const {
        BY_HANDLE_FILE_INFORMATION info{};
        checkCall(GetFileInformationByHandle(handle_.get(), &info));
        demand(GetFileType(handle_.get()) == FILE_TYPE_DISK, notRegular);
        constexpr std::chrono::seconds from1601To1970(11'644'473'600);
        const std::chrono::microseconds written(
            ((std::uint64_t{info.ftLastWriteTime.dwHighDateTime} << 32U) |
             info.ftLastWriteTime.dwLowDateTime) /
            10);
        return {(std::uint64_t{info.nFileSizeHigh} << 32U) | info.nFileSizeLow,
                {info.dwVolumeSerialNumber, info.nFileIndexHigh, info.nFileIndexLow,
                 info.ftLastWriteTime.dwHighDateTime, info.ftLastWriteTime.dwLowDateTime},
                written - from1601To1970};
    }

    std::size_t readSome(std::uint64_t offset, std::span<std::byte> into) const {
        OVERLAPPED place{};
        place.Offset = static_cast<DWORD>(offset);
        place.OffsetHigh = static_cast<DWORD>(offset >> 32U);
        DWORD count = 0;
        checkCall(
            ReadFile(handle_.get(), into.data(), static_cast<DWORD>(into.size()), &count, &place) ||
            GetLastError() == ERROR_HANDLE_EOF);
        return count;
    }

    std::size_t writeSome(Bytes bytes) const {
        DWORD count = 0;
        checkCall(WriteFile(handle_.get(), bytes.data(), static_cast<DWORD>(bytes.size()), &count,
                            nullptr));
        return count;
    }

    void sync() const { checkCall(FlushFileBuffers(handle_.get())); }

    void close() { checkCall(CloseHandle(handle_.release())); }

private:
    struct Closer {
        void operator()(HANDLE handle) const noexcept { CloseHandle(handle); }
    };
    std::unique_ptr<void, Closer> handle_;
};

inline std::string realPath(std::string path) {
    // Windows takes a path with the prefix of a real one literally.
    for (const std::string_view needless : {"/./", "//"}) {
        for (std::size_t at = 0; (at = path.find(needless, 2)) != std::string::npos;) {
            path.erase(at, needless.size() - 1);
        }
    }
    try {
        return File(path, 0, OPEN_EXISTING).realPath();
    } catch (const std::runtime_error&) {
        return {};
    }
}

#endif

} // namespace missive::detail
