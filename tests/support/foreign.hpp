// Awaitables and coroutines as libraries other than missive write them.
#pragma once

#include <atomic>
#include <coroutine>
#include <exception>
#include <utility>

#include "support/waiting.hpp"

namespace support {

using Handle = std::coroutine_handle<>;

// Leaves the waiting coroutine for the test to resume.
struct Parking {
    bool await_ready() const noexcept { return false; }
    void await_suspend(Handle waiting) const {
        const Journal<Handle> kept = parked; // this awaiter may be gone before add() returns
        kept.add(waiting);
    }
    void await_resume() const noexcept {}

    Journal<Handle> parked;
};

// Starts at once if it `IsEager`, and otherwise when it is awaited, by symmetric transfer.
template <bool IsEager>
class ForeignTask {
public:
    struct promise_type;
    using Own = std::coroutine_handle<promise_type>;

    struct promise_type {
        struct Start : std::suspend_always {
            bool await_ready() const noexcept { return IsEager; }
        };
        struct End : std::suspend_always {
            Handle await_suspend(Own self) const noexcept {
                promise_type& promise = self.promise();
                return promise.hasMet.exchange(true) ? promise.caller : std::noop_coroutine();
            }
        };
        ForeignTask get_return_object() { return ForeignTask(Own::from_promise(*this)); }
        Start initial_suspend() const noexcept { return {}; }
        End final_suspend() const noexcept { return {}; }
        void return_void() const noexcept {}
        void unhandled_exception() const noexcept { std::terminate(); }

        Handle caller;
        std::atomic<bool> hasMet{false};
    };

    ForeignTask(ForeignTask&& other) noexcept : own_(std::exchange(other.own_, nullptr)) {}
    ~ForeignTask() {
        if (own_) {
            own_.destroy();
        }
    }

    bool await_ready() const noexcept { return false; }
    Handle await_suspend(Handle caller) const noexcept {
        const Handle next = IsEager ? Handle(std::noop_coroutine()) : Handle(own_);
        own_.promise().caller = caller;
        return own_.promise().hasMet.exchange(true) ? caller : next;
    }
    void await_resume() const noexcept {}

private:
    explicit ForeignTask(Own own) noexcept : own_(own) {}

    Own own_;
};

using EagerTask = ForeignTask<true>;
using LazyTask = ForeignTask<false>;

} // namespace support
