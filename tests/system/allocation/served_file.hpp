// ServedFile: a file to fetch, in a folder of its own.
#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <system_error>

#include <doctest/doctest.h>

#include "support/temp_dir.hpp"

namespace allocation {

// 0 if there is no such folder.
inline std::ptrdiff_t countEntries(const std::filesystem::path& folder) {
    std::error_code absent;
    return std::distance(std::filesystem::directory_iterator(folder, absent), {});
}

struct ServedFile {
    static std::string countTo(int last) {
        std::string digits;
        for (int number = 0; number <= last; ++number) {
            digits += std::to_string(number);
        }
        return digits;
    }

    // A download leaves the whole file, or nothing.
    void checkAndRemoveCopy(bool hasDownloaded) const {
        if (hasDownloaded) {
            std::string copied;
            std::getline(std::ifstream(copy), copied);
            CHECK(copied == contents);
            std::filesystem::remove(copy);
        }
        CHECK(countEntries(folder.path()) == 1);
    }

    support::TempDir folder;
    std::string contents = countTo(12'000);
    std::string path = folder.write("served", contents);
    std::string copy = folder / "copy";
};

} // namespace allocation
