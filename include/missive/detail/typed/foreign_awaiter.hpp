// ForeignAwaiter: how a Task awaits an awaitable of another library.
//
// That library resumes a coroutine wherever it likes. So inside an endpoint it is not given the
// handler but a stand-in, which only settles a promise; the handler then goes on in its turn.
#pragma once

#include <concepts>
#include <coroutine>
#include <type_traits>
#include <utility>

#include <missive/detail/typed/env_services.hpp>
#include <missive/detail/typed/promise_of.hpp>
#include <missive/detail/typed/task_frame.hpp>

namespace missive::detail {

// What `co_await awaitable` calls await_ready() on.
template <class Awaitable>
decltype(auto) awaiterOf(Awaitable&& awaitable) {
    if constexpr (requires { std::declval<Awaitable>().operator co_await(); }) {
        return std::forward<Awaitable>(awaitable).operator co_await();
    } else if constexpr (requires { operator co_await(std::declval<Awaitable>()); }) {
        return operator co_await(std::forward<Awaitable>(awaitable));
    } else {
        static_assert(
            requires { awaitable.await_ready(); },
            "missive: a Task cannot await this. If it has an operator co_await outside its own "
            "namespace, call that by name: co_await operator co_await(value).");
        return std::forward<Awaitable>(awaitable);
    }
}

// A coroutine that settles `release` when it is resumed, or destroyed unresumed.
struct StandIn {
    struct promise_type {
        ~promise_type() {
            if (release && wasResumed) {
                release->succeed();
            } else if (release) {
                release->fail({Errc::Aborted, "the awaitable destroyed the waiting coroutine"});
            }
        }
        StandIn get_return_object() noexcept {
            return {std::coroutine_handle<promise_type>::from_promise(*this)};
        }
        std::suspend_always initial_suspend() const noexcept { return {}; }
        std::suspend_never final_suspend() const noexcept { return {}; }
        void return_void() noexcept { wasResumed = true; }
        void unhandled_exception() const noexcept {}

        Ptr<Promise> release;
        bool wasResumed = false;
    };

    static StandIn create() { co_return; }

    // Destroys it without settling `release`, for when the awaitable has not taken it.
    void withdraw() const noexcept {
        handle.promise().release = nullptr;
        handle.destroy();
    }

    std::coroutine_handle<promise_type> handle;
};

// `Awaiter` is a reference if the operand of co_await is its own awaiter.
template <class Awaiter>
class ForeignAwaiter {
public:
    template <class Awaitable>
    ForeignAwaiter(std::in_place_t /*tag*/, Awaitable&& awaitable)
        : awaiter_(awaiterOf(std::forward<Awaitable>(awaitable))) {}

    bool await_ready() { return static_cast<bool>(awaiter_.await_ready()); }

    template <std::derived_from<TaskFrame> Frame>
    std::coroutine_handle<> await_suspend(std::coroutine_handle<Frame> self) {
        TaskFrame& frame = self.promise();
        std::coroutine_handle<> next = std::noop_coroutine();
        const bool isSuspended = frame.leaveLoop([&] {
            const Suspension suspension = frame.suspension();
            return suspension.handler != nullptr ? suspendHandler(suspension) : offer(self, next);
        });
        if (!isSuspended) {
            frame.transferTo(frame);
        }
        return next;
    }

    decltype(auto) await_resume() {
        if (release_) {
            takeResult<void>(*release_).value();
        }
        return awaiter_.await_resume();
    }

private:
    // Calls any of the three forms of await_suspend. Returns whether it has taken `waiting`, and
    // sets `next` if it names another coroutine to run now.
    template <class Handle>
    bool offer(Handle waiting, std::coroutine_handle<>& next) {
        using Answer = decltype(awaiter_.await_suspend(waiting));
        if constexpr (std::is_void_v<Answer>) {
            awaiter_.await_suspend(waiting);
            return true;
        } else if constexpr (std::is_same_v<Answer, bool>) {
            return awaiter_.await_suspend(waiting);
        } else {
            const std::coroutine_handle<> named = awaiter_.await_suspend(waiting);
            const bool isTaken = named.address() != waiting.address();
            next = isTaken ? named : next;
            return isTaken;
        }
    }

    bool suspendHandler(const Suspension& suspension) {
        Actor& actor = *suspension.handler->actor;
        release_ = make<Promise>(actor, Purpose::Operation);
        if (release_->failIfInherited() || !envOf(actor).admitWait(actor, *release_)) {
            return false;
        }
        if (!offerStandIn() || release_->isSettled()) {
            return false;
        }
        envOf(actor).awaitForeign(*release_, suspension);
        return true;
    }

    bool offerStandIn() {
        const StandIn standIn = StandIn::create();
        standIn.handle.promise().release = release_;
        const Scoped serving(currentContext.servesForeignAwait, true);
        std::coroutine_handle<> next = std::noop_coroutine();
        try {
            if (offer(standIn.handle, next)) {
                next.resume();
                return true;
            }
        } catch (...) {
            if (!release_->isSettled()) {
                standIn.withdraw();
            }
            throw;
        }
        standIn.withdraw();
        return false;
    }

    Awaiter awaiter_;
    Ptr<Promise> release_; // settled when the awaitable lets go of the stand-in
};

} // namespace missive::detail
