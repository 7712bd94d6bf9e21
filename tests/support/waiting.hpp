// Ways for a test to wait for other threads. Copies share their state, so lambdas capture them by
// value and nothing dangles when a test fails.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/sanitizers.hpp"

namespace support {

// Only a failing test waits this long.
inline constexpr std::chrono::seconds patience{60};

// Long loops are cut by this. They show ThreadSanitizer nothing new, and take it minutes.
inline constexpr int loopDivisor = hasThreadSanitizer ? 50 : 1;

// A list that any thread may add to, or wait on.
template <class T>
class Journal {
public:
    void add(T entry) const {
        const std::lock_guard guard(state_->mutex);
        state_->entries.push_back(std::move(entry));
        state_->grown.notify_all();
    }

    // Every entry so far, once there are at least `count`.
    std::vector<T> await(std::size_t count) const {
        std::unique_lock guard(state_->mutex);
        if (!state_->grown.wait_for(guard, patience,
                                    [&] { return state_->entries.size() >= count; })) {
            throw std::runtime_error("only " + std::to_string(state_->entries.size()) + " of " +
                                     std::to_string(count) + " entries came");
        }
        return state_->entries;
    }
    std::vector<T> entries() const { return await(0); }
    T first() const { return await(1).front(); }
    std::size_t size() const { return entries().size(); }
    bool empty() const { return size() == 0; }

    // The same as one line, which reads well in a failed check.
    std::string text(std::size_t count = 0) const {
        std::string line;
        for (const T& entry : await(count)) {
            line += (line.empty() ? "" : ", ") + entry;
        }
        return line;
    }

private:
    struct State {
        std::mutex mutex;
        std::condition_variable grown;
        std::vector<T> entries;
    };
    std::shared_ptr<State> state_ = std::make_shared<State>();
};

using Diary = Journal<std::string>;

class Signal {
public:
    void raise() const { raised_.add({}); }
    void await(std::size_t times = 1) const { raised_.await(times); }
    std::size_t count() const { return raised_.size(); }

private:
    Diary raised_;
};

// For a state that announces itself to nobody, such as a counter.
inline void eventually(const std::function<bool()>& holds) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!holds()) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("the awaited state never came");
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

// Runs `body(0)` to `body(count - 1)` at once, and waits for them all.
inline void onThreads(int count, const std::function<void(int)>& body) {
    std::vector<std::thread> threads;
    threads.reserve(static_cast<std::size_t>(count));
    for (int index = 0; index < count; ++index) {
        threads.emplace_back(body, index);
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
}

} // namespace support
