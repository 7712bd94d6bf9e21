// What the library asks of the operating system beyond Asio and the standard library.
#pragma once

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#if defined(__linux__)
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
#else
#include <random>
#endif

namespace missive::detail {

#if defined(__linux__)

// A file under /proc or /sys, if it can be read.
[[gnu::cold]] inline std::optional<std::string> readKernelFile(const std::string& path) {
    const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        return std::nullopt;
    }
    const struct Closer {
        int descriptor;
        ~Closer() { ::close(descriptor); }
    } closer{file};
    std::string text;
    std::array<char, 4096> part{};
    for (ssize_t size = 0; (size = ::read(file, part.data(), part.size())) > 0;) {
        text.append(part.data(), static_cast<std::size_t>(size));
    }
    return text;
}

[[gnu::cold]] inline void nameThisThread(std::string_view name) {
    constexpr std::size_t longest = 15;
    pthread_setname_np(pthread_self(), std::string(name.substr(0, longest)).c_str());
}

inline std::uint64_t randomNumber() {
    std::uint64_t number = 0;
    if (getentropy(&number, sizeof number) != 0) {
        throw std::system_error(errno, std::generic_category(), "cannot get a random number");
    }
    return number;
}

#else

[[gnu::cold]] inline void nameThisThread(std::string_view /*name*/) {}
inline std::uint64_t randomNumber() {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
}

#endif

} // namespace missive::detail
