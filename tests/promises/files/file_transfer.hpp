// FileTransfer: a server and a client, each with a directory.
#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include <missive/missive.hpp>

#include "support/failures.hpp"
#include "support/temp_dir.hpp"

namespace file_transfer {

namespace fs = std::filesystem;
using missive::Errc;
using missive::Result;
using missive::RpcEnv;
using support::checkFails;

inline constexpr std::size_t rangeSize = std::size_t{256} << 10U;
inline constexpr std::size_t pastTheWindow = 12 * rangeSize;

// No two ranges of it are alike.
inline std::string pattern(std::size_t size) {
    std::string text;
    while (text.size() < size) {
        text += std::to_string(text.size()) + std::string(1000, '\xff') + '\0' + "\r\n";
    }
    return text.substr(0, size);
}

inline std::string contentsOf(const std::string& path) {
    std::ostringstream text;
    text << std::ifstream(path, std::ios::binary).rdbuf();
    return text.str();
}

inline std::string readAll(missive::FileChannel channel) {
    std::string text;
    std::array<char, 50'000> buffer{};
    while (const std::size_t count = channel.read(buffer)) {
        text.append(buffer.data(), count);
    }
    return text;
}

struct FileTransfer {
    support::TempDir served;
    support::TempDir copies;
    std::string copy = copies / "copy";
    RpcEnv server{{.port = 0}};
    RpcEnv client;
    missive::FileServer& files = server.fileServer();

    std::string serve(std::string_view name, std::string_view contents) const {
        return files.addFile(served.write(name, contents));
    }
    std::string fetch(const std::string& uri) const {
        client.download(uri, copy).get();
        return contentsOf(copy);
    }
    void checkRefused(const std::string& uri, const std::string& text) const {
        INFO(uri);
        const auto error = checkFails(client.download(uri, copy), Errc::FileNotFound, {text});
        CHECK_FALSE(support::mentions(error.what(), served.path().filename().string()));
        CHECK(fs::is_empty(copies.path()));
    }
};

#if defined(__linux__)
inline std::vector<int> descriptorsBelow(const support::TempDir& directory) {
    std::vector<int> found;
    for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
        std::error_code closedMeanwhile;
        if (fs::read_symlink(entry, closedMeanwhile).string().starts_with(directory / "")) {
            found.push_back(std::stoi(entry.path().filename()));
        }
    }
    return found;
}
#endif

} // namespace file_transfer
