// File, and the functions on paths, for Windows. Paths are UTF-8. See file_status.hpp.
//
// Threads: one at a time for each File. Ownership: a File owns its handle.
#pragma once

#include <missive/addons/files/file_status.hpp>
#include <missive/api/bytes.hpp>

#if defined(_WIN32)

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <system_error>

#include <winsock2.h> // brings windows.h, in the order that Asio needs

namespace missive::detail {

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

inline std::uint64_t randomNameBits() {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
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

} // namespace missive::detail

#endif
