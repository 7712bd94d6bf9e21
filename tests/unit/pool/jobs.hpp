// Jobs with a one-letter name, so that a test can state an order as a string.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>

#include <missive/detail/pool/run_queue.hpp>

namespace pool_test {

// A capital letter names an I/O job.
struct NamedJob final : missive::detail::Job {
    explicit NamedJob(char letter) : name(letter) {}

    void run(const missive::detail::YieldFlag& /*shouldYield*/) noexcept override {
        if (body) {
            body();
        }
    }
    bool isBehind() const noexcept override { return isFull; }
    bool isIo() const noexcept override { return name >= 'A' && name <= 'Z'; }

    char name;
    bool isFull = false;
    std::function<void()> body;
};

inline char nameOf(const missive::detail::Job* job) {
    return job != nullptr ? static_cast<const NamedJob*>(job)->name : '-';
}

// Pops until there is nothing left.
inline std::string drain(const std::function<missive::detail::Job*()>& pop) {
    std::string names;
    while (const missive::detail::Job* const job = pop()) {
        names += nameOf(job);
    }
    return names;
}

inline std::string namesOf(missive::detail::JobList jobs) {
    return drain([&] { return jobs.pop(); });
}

class Jobs {
public:
    NamedJob& job(char name) { return made_.emplace_back(name); }

    missive::detail::JobList list(std::string_view names) {
        missive::detail::JobList jobs;
        for (const char name : names) {
            jobs.push(job(name));
        }
        return jobs;
    }

private:
    std::deque<NamedJob> made_;
};

} // namespace pool_test
