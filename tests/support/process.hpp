// What Linux tells about this process.
#pragma once

#ifdef __linux__

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>

namespace support {

inline std::size_t threadsNamed(const std::string& prefix) {
    std::size_t count = 0;
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::getline(std::ifstream(task.path() / "comm"), name);
        count += name.starts_with(prefix) ? 1 : 0;
    }
    return count;
}

inline std::size_t socketsOf(const std::string& process) {
    std::size_t count = 0;
    for (const auto& file : std::filesystem::directory_iterator("/proc/" + process + "/fd")) {
        std::error_code closedMeanwhile;
        const auto target = std::filesystem::read_symlink(file, closedMeanwhile);
        count += target.string().starts_with("socket:") ? 1 : 0;
    }
    return count;
}

} // namespace support

#endif
