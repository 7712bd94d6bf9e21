// Context: what the current thread is in the middle of.
#pragma once

#include <cstdint>

#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/scoped.hpp>

namespace missive::detail {

class Actor;

// The cause of a piece of work. Work from one source keeps its order, and back-pressure holds it
// back as a whole. An endpoint's id is its address; the two top bits mark the other kinds.
using SourceId = std::uint64_t;
inline constexpr SourceId noSource = 0;     // the library's own steps, which are never held back
inline constexpr SourceId plainThreads = 1; // all threads outside endpoints, as one
inline constexpr SourceId timerBit = SourceId{1} << 62U;
inline constexpr SourceId peerBit = SourceId{1} << 63U;

inline SourceId sourceOf(const void* endpoint) noexcept {
    return reinterpret_cast<std::uintptr_t>(endpoint);
}

struct Context {
    Actor* actor = nullptr;             // the endpoint whose code is running
    SourceId source = noSource;         // what caused that code to run
    const void* lastOverfull = nullptr; // the destination that it last reported as full
    Counted* lease = nullptr;           // a coroutine holds it; see policies/concurrency.hpp
    bool isReaction = false;            // the code is a then(), or a coroutine that has resumed
    bool awaitHoldsMailbox = true;      // false where handlers may overlap
    bool servesForeignAwait = false;    // see policies/foreign_waits.hpp
    bool mayBlock = true;               // false in the env's hooks, whose threads everyone needs
    bool hasBlocked = false;            // the turn has waited on its thread, and so has been long
    std::uint8_t lateCallbacks = 0;     // see typed/callbacks.hpp
};

// Visible, so that shared libraries built with hidden visibility all see the same one.
[[gnu::visibility("default")]] inline constinit thread_local Context currentContext{};

} // namespace missive::detail
