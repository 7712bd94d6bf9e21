// What posix_file.hpp and windows_file.hpp share. Each gives the same File and functions on paths.
//
// A failure throws std::runtime_error with the bare cause. It holds no path, so a peer may see it.
// Files are not inherited by child processes.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>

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

} // namespace missive::detail
