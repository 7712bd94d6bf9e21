// Whether a file's times can be relied on to show a change of its contents.
//
// They miss a write through a mapping whose page is dirty already, the rest of a write() that has
// begun, and a write in the same tick of the file system's clock as the one before.
#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdint>

#if defined(__linux__)
#include <csignal>

#include <fcntl.h>
#include <sys/vfs.h>
#endif

#include <missive/addons/files/posix_file.hpp>
#include <missive/addons/files/windows_file.hpp>

namespace missive::detail {

enum class Writers : std::uint8_t { None, Some, Unknown };

#if defined(__linux__)

// An overlay does not count the mappings of its files, nor a network file system those elsewhere.
inline bool knowsItsWriters(const File& file) noexcept {
    constexpr auto ext4XfsBtrfsF2fsZfsTmpfs = std::to_array<std::uint32_t>(
        {0xef53, 0x58465342, 0x9123683e, 0xf2f52010, 0x2fc12fc1, 0x01021994});
    struct statfs system{};
    return ::fstatfs(file.descriptor(), &system) == 0 &&
           std::ranges::count(ext4XfsBtrfsF2fsZfsTmpfs, static_cast<std::uint32_t>(system.f_type)) >
               0;
}

// Linux grants a file's owner a read lease only if nobody has it open or mapped for writing.
inline Writers writersOf(const File& file) noexcept {
    // A writer that comes in the moment of the lease causes a signal. SIGIO, the default, would
    // end the process; SIGURG is ignored.
    if (!knowsItsWriters(file) || ::fcntl(file.descriptor(), F_SETSIG, SIGURG) != 0) {
        return Writers::Unknown;
    }
    if (::fcntl(file.descriptor(), F_SETLEASE, F_RDLCK) != 0) {
        return errno == EAGAIN ? Writers::Some : Writers::Unknown;
    }
    ::fcntl(file.descriptor(), F_SETLEASE, F_UNLCK);
    return Writers::None;
}

#else

inline Writers writersOf(const File& /*file*/) noexcept {
    return Writers::Unknown;
}

#endif

// Call this after taking `status`, and before reading.
inline bool mayChangeUnseen(const File& file, const FileStatus& status) noexcept {
    using namespace std::chrono_literals;
    const auto age = std::chrono::system_clock::now().time_since_epoch() - status.changedAt;
    // A kernel's clock ticks every 10 ms at the slowest. FAT keeps its times in steps of 2 s.
    const std::chrono::milliseconds tick = status.changedAt % 1s == 0s ? 3s : 20ms;
    if (age < tick) {
        return true;
    }
    // Linux writes a dirty page out within 35 s, and the next write to it changes the times again.
    const Writers writers = writersOf(file);
    return writers == Writers::Some || (writers == Writers::Unknown && age < 1min);
}

} // namespace missive::detail
