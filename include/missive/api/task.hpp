// Task<R>: what a coroutine handler, or a coroutine that it awaits, returns.
//
// A task starts when it is awaited. While a handler's task is suspended its endpoint runs nothing
// else, so its members, and its message, are as it left them.
#pragma once

#include <concepts>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <missive/detail/base/pooled.hpp>
#include <missive/detail/dispatch/actor.hpp>
#include <missive/detail/dispatch/context.hpp>
#include <missive/detail/typed/foreign_awaiter.hpp>
#include <missive/detail/typed/task_frame.hpp>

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

class PooledFrame {
public:
    static void* operator new(std::size_t size) { return newest() = BlockPool::allocate(size); }
    static void operator delete(void* frame, std::size_t size) noexcept {
        BlockPool::deallocate(frame, size);
    }

protected:
    static void*& newest() noexcept {
        static constinit thread_local void* frame = nullptr;
        return frame;
    }
};

// The outermost coroutine of a handler. It starts at once, and frees itself.
struct Root {
    struct promise_type : PooledFrame {
        Root get_return_object() noexcept {
            const Context& context = currentContext;
            handler = {std::coroutine_handle<promise_type>::from_promise(*this), context.actor,
                       context.awaitHoldsMailbox && !context.servesForeignAwait};
            return {};
        }
        std::suspend_never initial_suspend() const noexcept { return {}; }
        std::suspend_never final_suspend() const noexcept { return {}; }
        void return_void() const noexcept {}
        void unhandled_exception() const noexcept {
            handler.actor->fault(std::current_exception());
        }

        CoroutineHandler handler;
        Ptr<Counted> lease{currentContext.lease};
    };
};

template <class T>
inline constexpr bool isTask = false;
template <class R>
inline constexpr bool isTask<Task<R>> = true;

// The base of awaiters that bring a handler back to its turn by themselves.
struct NativeAwaiter {};

// How a Task awaits another.
template <class R>
class NestedTaskAwaiter {
public:
    explicit NestedTaskAwaiter(Task<R>& task) noexcept : task_(task) {}

    bool await_ready() const { return task_.await_ready(); }
    template <std::derived_from<TaskFrame> Frame>
    void await_suspend(std::coroutine_handle<Frame> parent) const noexcept {
        task_.frame_->startWithin(parent.promise(), task_.frame_);
    }
    R await_resume() const { return task_.await_resume(); }

private:
    Task<R>& task_;
};

class TaskPromise : public TaskFrame, public PooledFrame {
public:
    std::suspend_always initial_suspend() const noexcept { return {}; }
    void unhandled_exception() noexcept { thrown = std::current_exception(); }

    auto final_suspend() noexcept {
        struct Return : std::suspend_always {
            TaskFrame& frame;
            std::coroutine_handle<> await_suspend(std::coroutine_handle<> /*self*/) noexcept {
                return frame.finish();
            }
        };
        return Return{{}, *this};
    }

    template <class Awaitable>
    auto await_transform(Awaitable&& awaitable) const {
        using Awaiter = decltype(awaiterOf(std::declval<Awaitable>()));
        if constexpr (isTask<std::remove_reference_t<Awaitable>>) {
            return NestedTaskAwaiter(awaitable);
        } else if constexpr (std::derived_from<std::remove_cvref_t<Awaiter>, NativeAwaiter>) {
            return awaiterOf(std::forward<Awaitable>(awaitable));
        } else {
            return ForeignAwaiter<Awaiter>(std::in_place, std::forward<Awaitable>(awaitable));
        }
    }

    std::exception_ptr thrown;
};

template <class R>
struct TaskValue : TaskPromise {
    template <std::convertible_to<R> U = R>
    void return_value(U&& result) {
        value.emplace(std::forward<U>(result));
    }
    std::optional<R> value;
};

template <>
struct TaskValue<void> : TaskPromise {
    void return_void() const noexcept {}
};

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
            this->attach(self);
            return Task(*this);
        }

    private:
        // The faulty frame has the condition's value ahead of its header.
        static bool isMisplaced(const void* header) noexcept {
            const auto offset = reinterpret_cast<std::uintptr_t>(header) -
                                reinterpret_cast<std::uintptr_t>(promise_type::newest());
            return offset > 0 && offset < 4 * sizeof(void*);
        }
    };

    Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
    Task& operator=(Task other) noexcept {
        std::swap(frame_, other.frame_);
        return *this;
    }
    ~Task() {
        if (frame_ != nullptr) {
            frame_->destroy();
        }
    }

    bool await_ready() const {
        if (frame_ == nullptr || frame_->hasStarted()) {
            throw std::logic_error("a Task can be awaited only once");
        }
        return false;
    }

    // For a caller that is no Task.
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> caller) noexcept {
        if constexpr (std::is_same_v<Promise, detail::Root::promise_type>) {
            return frame_->startOutermost({caller, &caller.promise().handler});
        } else {
            return frame_->startOutermost({caller});
        }
    }

    R await_resume() {
        auto& frame = static_cast<promise_type&>(*frame_);
        if (frame.thrown) {
            std::rethrow_exception(frame.thrown);
        }
        if constexpr (!std::is_void_v<R>) {
            return std::move(*frame.value);
        }
    }

private:
    friend detail::NestedTaskAwaiter<R>;

    explicit Task(detail::TaskFrame& frame) noexcept : frame_(&frame) {}

    detail::TaskFrame* frame_;
};

namespace detail {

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
