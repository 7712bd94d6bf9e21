// TempDir: a new, private directory that is removed with everything in it.
#pragma once

#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

namespace support {

class TempDir {
public:
    TempDir() {
        auto number = std::chrono::steady_clock::now().time_since_epoch().count();
        do {
            path_ = std::filesystem::temp_directory_path() /
                    ("missive-test-" + std::to_string(number++));
        } while (!std::filesystem::create_directory(path_));
        std::filesystem::permissions(path_, std::filesystem::perms::owner_all);
    }
    TempDir(const TempDir&) = delete;
    TempDir& operator=(const TempDir&) = delete;
    ~TempDir() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    const std::filesystem::path& path() const { return path_; }

    // The path of `name` inside it.
    std::string operator/(std::string_view name) const { return (path_ / name).string(); }

    // Makes a file, and returns its path.
    std::string write(std::string_view name, std::string_view contents) const {
        std::ofstream(path_ / name, std::ios::binary) << contents;
        return *this / name;
    }

private:
    std::filesystem::path path_;
};

} // namespace support
