// What the library does when an allocation fails. There are two answers.
//
// A large buffer, or a user's value, fails the message or the connection that needed it:
// ranOutOfMemory() is the test for that.
//
// Bookkeeping has nobody to fail: it is what delivers failures, in destructors and under locks. It
// needs little memory, so it waits for some. Use retrying() for a step that can be repeated, and
// Retrying<T> or the containers of retrying_containers.hpp for members.
#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <new>
#include <string_view>
#include <thread>
#include <type_traits>
#include <utility>

#include <missive/detail/base/large_blocks.hpp>

namespace missive::detail {

// Runs the step, and returns whether std::bad_alloc cut it short.
template <std::invocable Step>
[[nodiscard, gnu::always_inline]] inline bool ranOutOfMemory(Step&& step) {
    try {
        std::forward<Step>(step)();
        return false;
    } catch (const std::bad_alloc&) {
        return true;
    }
}

// The pauses between the attempts at one step.
class MemoryWait {
public:
    // Call this in a catch block. It rethrows after two seconds, since a process that has had no
    // memory at all for so long is better ended than left hanging.
    [[gnu::cold, gnu::noinline]] void pauseOrRethrow() {
        using namespace std::chrono_literals;
        if (waited_ >= 2s) {
            throw;
        }
        // Counted by the clock, because the step may contain waits of its own.
        const auto now = std::chrono::steady_clock::now();
        start_ = start_ == decltype(start_)() ? now : start_;
        waited_ = now - start_;
        if (!LargeBlocks::trim()) {
            std::this_thread::sleep_for(std::min<decltype(waited_)>(waited_, 10ms));
        }
    }

private:
    std::chrono::steady_clock::time_point start_;
    std::chrono::steady_clock::duration waited_{};
};

// Runs the step again while it throws std::bad_alloc. A step that throws must have changed nothing.
template <std::invocable Step>
[[gnu::always_inline]] inline std::invoke_result_t<const Step&> retrying(const Step& step) {
    for (MemoryWait wait;;) {
        try {
            return step();
        } catch (const std::bad_alloc&) {
            wait.pauseOrRethrow();
        }
    }
}

// operator new, by retrying().
[[gnu::noinline]] inline void* allocateOrWait(std::size_t bytes) {
    return retrying([bytes] { return ::operator new(bytes); });
}

// A base for classes whose `new` is allocateOrWait().
struct RetryingNew {
    static void* operator new(std::size_t bytes) { return allocateOrWait(bytes); }
    static void operator delete(void* block) noexcept { ::operator delete(block); }
};

// A T that is made and copied by retrying(). These are names and texts, which no message touches
// on its way, so one copy of the code serves all callers.
template <class T>
class Retrying : public T {
public:
    Retrying() = default;
    [[gnu::noinline]] Retrying(T&& value) noexcept : T(std::move(value)) {}
    template <class Source>
        requires(!std::same_as<Source, Retrying> && std::constructible_from<T, const Source&>)
    [[gnu::noinline]] Retrying(const Source& source) : T(retrying([&] { return T(source); })) {}
    // Otherwise each length of a literal would have a constructor of its own.
    Retrying(const char* text)
        requires std::constructible_from<T, std::string_view>
        : Retrying(std::string_view(text)) {}

    Retrying(const Retrying& other) : Retrying(static_cast<const T&>(other)) {}
    Retrying(Retrying&& other) noexcept : Retrying(static_cast<T&&>(other)) {}
    Retrying& operator=(const Retrying& other) { return *this = Retrying(other); }
    [[gnu::noinline]] Retrying& operator=(Retrying&&) noexcept = default;
    [[gnu::noinline]] ~Retrying() = default;
};

} // namespace missive::detail
