// ChildProcess: a fork() of the test, which reports back in text. doctest's checks do not work
// there.
#pragma once

#ifdef __linux__

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <system_error>

#include <sys/wait.h>
#include <unistd.h>

#include "support/sanitizers.hpp"
#include "support/waiting.hpp"

namespace support {

class ChildProcess {
public:
    // Returns in both processes.
    ChildProcess() {
        if (hasSanitizer) {
            eventually(othersAreAsleep); // its allocator may not take its locks around a fork
        }
        static_cast<void>(std::fflush(nullptr));
        id_ = ::pipe(pipe_.data()) == 0 ? ::fork() : -1;
        if (id_ < 0) {
            throw std::system_error(errno, std::generic_category(), "cannot fork");
        }
        ::close(pipe_[isHere() ? 0 : 1]);
        if (isHere()) {
            ::alarm(patience.count());
        }
    }

    // The child runs `body`, says what it returns, and ends.
    explicit ChildProcess(const std::function<std::string()>& body) : ChildProcess() {
        if (isHere()) {
            try {
                say(body());
            } catch (const std::exception& error) {
                say(std::string("threw: ") + error.what());
            }
            std::_Exit(0);
        }
    }

    bool isHere() const { return id_ == 0; }

    void say(const std::string& text) const {
        if (::write(pipe_[1], text.data(), text.size()) < 0) {
            std::_Exit(1);
        }
    }

    // In the parent: the next thing that the child says, or nothing once it has ended.
    std::string hear() const {
        std::array<char, 4096> text{};
        const ssize_t size = ::read(pipe_[0], text.data(), text.size());
        return {text.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
    }

    void kill() const { ::kill(id_, SIGKILL); }

    // In the parent, once: all that the child says, and how it ended unless that was well.
    std::string outcome() const {
        std::string text;
        for (std::string more = hear(); !more.empty(); more = hear()) {
            text += more;
        }
        ::close(pipe_[0]);
        int status = 0;
        ::waitpid(id_, &status, 0);
        if (WIFSIGNALED(status)) {
            return text + (WTERMSIG(status) == SIGALRM ? "(hung)" : "(killed)");
        }
        return WEXITSTATUS(status) == 0 ? text : text + "(failed)";
    }

private:
    static bool othersAreAsleep() {
        int awake = 0;
        for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
            std::string stat;
            std::getline(std::ifstream(task.path() / "stat"), stat);
            awake += stat.find(") S ") == std::string::npos ? 1 : 0;
        }
        return awake <= 1;
    }

    std::array<int, 2> pipe_{};
    pid_t id_ = -1;
};

} // namespace support

#endif
