// How deep the structs of one message may lie within each other, in levels and in bytes of stack.
//
// Counting levels is not enough: a thread may have little stack, and one level may keep a large
// object there. So a message may use half of the stack that was left when it began. The other half
// has room for the level that is found to pass the limit, and for the exception that follows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <missive/detail/base/scoped.hpp>
#include <missive/detail/base/thread_stack.hpp>
#include <missive/serializer/archive/format.hpp>

namespace missive::detail::archive {

// Measures the stack from where it was constructed.
class StackGauge {
public:
    // Up to here the system is not asked how much there is.
    static constexpr std::ptrdiff_t alwaysAvailable = 4096;

    [[gnu::always_inline]] std::ptrdiff_t used() const noexcept {
        return static_cast<std::ptrdiff_t>(start_ - stackPosition());
    }

    [[gnu::always_inline]] void checkForEncoding() const {
        if (const std::ptrdiff_t bytes = used(); bytes > alwaysAvailable) [[unlikely]] {
            check(bytes, SIZE_MAX, SIZE_MAX);
        }
    }

    // `largest` is the most stack to count on. `ifUnknown` is the limit on an unknown stack.
    [[gnu::noinline]] void check(std::ptrdiff_t bytes, std::size_t largest,
                                 std::size_t ifUnknown) const {
        const ThreadStack& stack = thisThreadsStack();
        const std::size_t limit =
            stack.contains(start_) ? std::min(stack.bytesBelow(start_), largest) / 2 : ifUnknown;
        if (static_cast<std::size_t>(bytes) > limit) {
            fail({"nested structs take more than the ", limit,
                  " bytes of stack that this thread can spare"});
        }
    }

private:
    std::uintptr_t start_ = stackPosition();
};

struct Depth {
    std::size_t levels = 0;
    std::ptrdiff_t stackBytes = 0;

    void raiseTo(const Depth& other) noexcept {
        levels = std::max(levels, other.levels);
        stackBytes = std::max(stackBytes, other.stackBytes);
    }
};

// The depth of a message that is being decoded.
class Nesting {
public:
    explicit Nesting(std::size_t maxNesting) noexcept : maxNesting_(maxNesting) {}

    // The struct is left when the result is destroyed.
    [[nodiscard]] Scoped<std::size_t> enterStruct() {
        reach({level_ + 1, stack_.used()});
        return {level_, level_ + 1};
    }

    // Calls `read`, and returns how far below this place it went.
    Depth measure(const auto& read) {
        const Depth here{level_, stack_.used()};
        const Restart restart(deepest_, here);
        read();
        return {deepest_.levels - here.levels, deepest_.stackBytes - here.stackBytes};
    }

    // Counts an object that was measured elsewhere as if it had been read here. Otherwise pointers
    // to earlier objects could build a chain so long that its destructor overflows the stack.
    void addBelow(const Depth& object) {
        reach({level_ + object.levels, stack_.used() + object.stackBytes});
    }

private:
    // Starts the record of the deepest place afresh, and merges the old one back in at its end.
    class Restart {
    public:
        Restart(Depth& deepest, const Depth& here) noexcept : deepest_(deepest), before_(deepest) {
            deepest = here;
        }
        Restart(const Restart&) = delete;
        Restart& operator=(const Restart&) = delete;
        ~Restart() { deepest_.raiseTo(before_); }

    private:
        Depth& deepest_;
        Depth before_;
    };

    void reach(const Depth& depth) {
        deepest_.raiseTo(depth);
        if (depth.levels > maxNesting_ || depth.stackBytes > StackGauge::alwaysAvailable)
            [[unlikely]] {
            check(depth.levels, depth.stackBytes);
        }
    }

    [[gnu::noinline]] void check(std::size_t levels, std::ptrdiff_t stackBytes) const {
        if (levels > maxNesting_) {
            fail({"structs are nested deeper than maxNesting (", maxNesting_, ") allows"});
        }
        // Half of the smallest stack that Windows gives, and more for those who raise maxNesting.
        constexpr std::size_t bytesPerLevel = 512;
        const std::size_t ifUnknown =
            std::clamp<std::size_t>(maxNesting_, 1024, SIZE_MAX / bytesPerLevel) * bytesPerLevel;
        // A worker will destroy the message, and may have less stack than this thread.
        stack_.check(stackBytes, thisThreadsStack().sizeOfNewThreads, ifUnknown);
    }

    std::size_t maxNesting_;
    StackGauge stack_;
    std::size_t level_ = 0;
    Depth deepest_;
};

} // namespace missive::detail::archive
