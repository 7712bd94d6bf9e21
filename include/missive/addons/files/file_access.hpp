// Passing on who may use a file to the file that replaces it.
//
// Promises: nobody gains access but the user of this process. Whatever cannot be passed on narrows
// the access instead. The set-id and sticky bits are never passed on.
#pragma once

#include <cerrno>
#include <cstddef>
#include <string>

#if !defined(_WIN32)
#include <sys/stat.h>
#include <unistd.h>
#endif
#if defined(__linux__)
#include <sys/xattr.h>
#endif

#include <missive/addons/files/posix_file.hpp>
#include <missive/addons/files/windows_file.hpp>

namespace missive::detail {

#if defined(__linux__)

// Gives `file` the access control list of `path`, or none, in place of any from its directory.
// Returns whether the two now agree. A list means something else under another group.
inline bool copyAccessList(const std::string& path, const File& file, bool hasSameGroup) {
    constexpr const char* attribute = "system.posix_acl_access";
    const auto isAbsent = [] { return errno == ENODATA || errno == ENOTSUP; };
    std::string list(std::size_t{64} << 10U, '\0'); // the limit for any attribute
    const ssize_t size = ::getxattr(path.c_str(), attribute, list.data(), list.size());
    if (size < 0) {
        return isAbsent() && (::fremovexattr(file.descriptor(), attribute) == 0 || isAbsent());
    }
    return hasSameGroup && ::fsetxattr(file.descriptor(), attribute, list.data(),
                                       static_cast<std::size_t>(size), 0) == 0;
}

#elif !defined(_WIN32)

inline bool copyAccessList(const std::string& /*path*/, const File& /*file*/,
                           bool /*hasSameGroup*/) {
    return true;
}

#endif

#if !defined(_WIN32)

// In a directory such as /tmp, anyone can put a file or a link where a download will land.
inline bool mayBePlanted(const std::string& path, uid_t self) {
    struct stat directory{};
    struct stat entry{};
    systemCall([&] { return ::stat((directoryOf(path) + '.').c_str(), &directory); });
    systemCall([&] { return ::lstat(path.c_str(), &entry); });
    return (directory.st_mode & S_ISVTX) != 0 && entry.st_uid != self &&
           entry.st_uid != directory.st_uid;
}

// `file` is new, and nobody else can have opened it yet.
inline void copyAccess(const std::string& path, const File& file) {
    constexpr auto sameUser = static_cast<uid_t>(-1);
    constexpr auto sameGroup = static_cast<gid_t>(-1);
    const int descriptor = file.descriptor();
    struct stat old{};
    struct stat own{};
    systemCall([&] { return ::stat(path.c_str(), &old); });
    systemCall([&] { return ::fstat(descriptor, &own); });

    const bool isTrusted = !mayBePlanted(path, own.st_uid);
    const bool hasSameGroup =
        isTrusted && (old.st_gid == own.st_gid || ::fchown(descriptor, sameUser, old.st_gid) == 0);
    mode_t mode = old.st_mode & S_IRWXU;
    if (isTrusted && copyAccessList(path, file, hasSameGroup)) {
        // Under another group, users move between "group" and "others" in both directions.
        const mode_t common = old.st_mode & (old.st_mode >> 3U) & S_IRWXO;
        mode |= hasSameGroup ? old.st_mode & (S_IRWXG | S_IRWXO) : (common << 3U) | common;
    }
    // This fails where a file system, such as FAT, gives all its files the same mode.
    if (::fchmod(descriptor, mode) != 0) {
        demand((own.st_mode & ~old.st_mode & (S_IRWXG | S_IRWXO)) == 0,
               "its permissions cannot be kept");
    }
    // A process that may give a file away, but not manage it afterwards, could not link it.
    if (isTrusted && old.st_uid != own.st_uid && ::fchown(descriptor, old.st_uid, sameGroup) == 0 &&
        ::fchmod(descriptor, mode) != 0) {
        systemCall([&] { return ::fchown(descriptor, own.st_uid, sameGroup); });
    }
}

#else

// File::create() has done it, since Windows takes a file's access list when it is created.
inline void copyAccess(const std::string& /*path*/, const File& /*file*/) {}

#endif

} // namespace missive::detail
