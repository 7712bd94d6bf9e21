// Task<R>: what a coroutine handler, or a coroutine that it awaits, returns.
//
// A task starts when it is awaited. While a handler's task is suspended its endpoint runs nothing
// else, so its members, and its message, are as it left them.
#pragma once

#include <atomic>
#include <concepts>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <missive/core/pooled.hpp>
#include <missive/dispatch/actor.hpp>
#include <missive/dispatch/context.hpp>

namespace missive {

template <class R>
class Task;

namespace detail {

// Two faults of g++ 12 would corrupt a coroutine in silence; see also UnsafeToAwait.
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 13
inline constexpr bool hasCoroutineFaults = true;
#else
inline constexpr bool hasCoroutineFaults = false;
#endif

class Frame {
public:
    static void* operator new(std::size_t size) { return newest() = BlockPool::allocate(size); }
    static void operator delete(void* frame, std::size_t size) noexcept {
        BlockPool::deallocate(frame, size);
    }

    Actor* mailboxHolder = nullptr; // the endpoint that waits whenever this coroutine does

protected:
    static void*& newest() noexcept {
        static constinit thread_local void* frame = nullptr;
        return frame;
    }
};

template <class Promise>
Actor* mailboxHolderOf(std::coroutine_handle<Promise> coroutine) noexcept {
    if constexpr (std::is_base_of_v<Frame, Promise>) {
        return coroutine.promise().mailboxHolder;
    } else {
        return nullptr;
    }
}

class TaskFrame : public Frame {
public:
    std::suspend_always initial_suspend() const noexcept { return {}; }
    void unhandled_exception() noexcept { thrown = std::current_exception(); }

    auto final_suspend() noexcept {
        struct Return : std::suspend_always {
            TaskFrame& frame;
            std::coroutine_handle<> await_suspend(std::coroutine_handle<> /*self*/) noexcept {
                return frame.arrive() ? frame.caller : std::noop_coroutine();
            }
        };
        return Return{{}, *this};
    }

    // The task's end and its caller's suspension meet here, and the second goes on with the
    // caller. So a task that ends at once returns like a function, and no stack builds up in
    // builds without tail calls. Acquire and release hand over the result.
    bool arrive() noexcept { return oneHasArrived_.exchange(true, std::memory_order_acq_rel); }

    std::coroutine_handle<> caller;
    std::exception_ptr thrown;

private:
    std::atomic<bool> oneHasArrived_{false};
};

template <class R>
struct TaskValue : TaskFrame {
    template <std::convertible_to<R> U = R>
    void return_value(U&& result) {
        value.emplace(std::forward<U>(result));
    }
    std::optional<R> value;
};

template <>
struct TaskValue<void> : TaskFrame {
    void return_void() const noexcept {}
};

template <class T>
inline constexpr bool isTask = false;
template <class R>
inline constexpr bool isTask<Task<R>> = true;

} // namespace detail

template <class R = void>
class [[nodiscard("a Task does nothing until it is awaited")]] Task {
public:
    using value_type = R;

    struct promise_type : detail::TaskValue<R> {
        Task get_return_object() {
            const auto self = std::coroutine_handle<promise_type>::from_promise(*this);
            if (detail::hasCoroutineFaults && isMisplaced(self.address())) {
                throw std::logic_error(
                    "g++ 12 miscompiles this coroutine: it has co_await in the condition of an if, "
                    "while, for or switch. Store the result in a variable first.");
            }
            return Task(self);
        }

    private:
        // The faulty frame has the condition's value ahead of its header.
        static bool isMisplaced(const void* header) noexcept {
            const auto offset = reinterpret_cast<std::uintptr_t>(header) -
                                reinterpret_cast<std::uintptr_t>(promise_type::newest());
            return offset > 0 && offset < 4 * sizeof(void*);
        }
    };

    Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
    Task& operator=(Task other) noexcept {
        std::swap(coroutine_, other.coroutine_);
        return *this;
    }
    ~Task() {
        if (coroutine_) {
            coroutine_.destroy();
        }
    }

    bool await_ready() const {
        if (!coroutine_ || coroutine_.done()) {
            throw std::logic_error("a Task can be awaited only once");
        }
        return false;
    }

    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> caller) noexcept {
        promise_type& frame = coroutine_.promise();
        frame.caller = caller;
        frame.mailboxHolder = detail::mailboxHolderOf(caller);
        coroutine_.resume();
        return !frame.arrive();
    }

    R await_resume() {
        promise_type& frame = coroutine_.promise();
        if (frame.thrown) {
            std::rethrow_exception(frame.thrown);
        }
        if constexpr (!std::is_void_v<R>) {
            return std::move(*frame.value);
        }
    }

private:
    explicit Task(std::coroutine_handle<promise_type> coroutine) noexcept : coroutine_(coroutine) {}

    std::coroutine_handle<promise_type> coroutine_;
};

namespace detail {

// The outermost coroutine of a handler. It starts at once, and frees itself.
struct Root {
    struct promise_type : Frame {
        promise_type() noexcept {
            mailboxHolder = actor_ != nullptr && actor_->holdsMailboxToAwait() ? actor_ : nullptr;
        }
        Root get_return_object() const noexcept { return {}; }
        std::suspend_never initial_suspend() const noexcept { return {}; }
        std::suspend_never final_suspend() const noexcept { return {}; }
        void return_void() const noexcept {}
        void unhandled_exception() const noexcept { actor_->fault(std::current_exception()); }

    private:
        Actor* actor_ = currentContext.actor;
    };
};

// g++ minds that the frame, a type with linkage, holds the user's, which may have none.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsubobject-linkage"
#endif
template <class F, class... Args>
Root runTask(F function, Args... args) {
    Task<> task = function(std::move(args)...);
    co_await task;
}
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif

// Calls a hook or a callback of the current endpoint. If it is a coroutine, it and its arguments
// are kept until it ends.
template <class F, class... Args>
void invokeHandler(F&& function, Args&&... args) {
    if constexpr (isTask<std::invoke_result_t<F&, Args...>>) {
        static_assert(std::is_same_v<std::invoke_result_t<F&, Args...>, Task<>>,
                      "missive: nobody would get this coroutine's result; return Task<void>.");
        if (currentContext.actor == nullptr) {
            throw std::logic_error("a callback can be a Task only inside an endpoint");
        }
        runTask(std::forward<F>(function), std::forward<Args>(args)...);
    } else {
        function(std::forward<Args>(args)...);
    }
}

} // namespace detail
} // namespace missive
