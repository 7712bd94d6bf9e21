// AsioOperation: a completion handler that waits for a promise, kept as Asio requires.
//
// Promises: the handler's executor has work until the handler has been submitted to it. The handler
// lies in memory from its own allocator, which is given back before it is called or destroyed.
#pragma once

#include <exception>
#include <memory>
#include <type_traits>
#include <utility>

#include <asio/associated_allocator.hpp>
#include <asio/associated_cancellation_slot.hpp>
#include <asio/dispatch.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/system_executor.hpp>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/dispatch/promise.hpp>
#include <missive/detail/env/context_shutdown.hpp>

namespace missive::detail {

// The executor of a handler that has none of its own. Asio's default for it varies by version.
using NoExecutor = asio::system_executor;

// Such as an io_context's or a strand, unlike an inline executor or that of use_future.
template <class Executor>
concept QueuesOnContext =
    HasContext<Executor> && !std::is_same_v<Executor, NoExecutor> &&
    (OlderExecutor<Executor> ||
     asio::can_require<const Executor&, asio::execution::blocking_t::never_t>::value);

// A handler together with its outcome.
template <class R, class Handler>
struct Completion {
    using allocator_type = asio::associated_allocator_t<Handler, RetryingAllocator<void>>;

    allocator_type get_allocator() const noexcept {
        return asio::get_associated_allocator(handler, RetryingAllocator<void>());
    }

    void operator()() {
        asio::get_associated_cancellation_slot(handler).clear();
        Result<R> result = takeResult<R>(*promise);
        const auto error = result ? std::exception_ptr() : std::make_exception_ptr(result.error());
        if constexpr (std::is_void_v<R>) {
            std::move(handler)(error);
        } else {
            std::move(handler)(error, result ? *std::move(result) : R());
        }
    }

    Handler handler;
    Ptr<Promise> promise;
};

class AsioOperation {
    struct Discard {
        void operator()(AsioOperation* operation) const noexcept { operation->finish(nullptr); }
    };

public:
    // Dropping it destroys the handler without calling it.
    using Owner = std::unique_ptr<AsioOperation, Discard>;

    static void complete(Owner operation, Promise& settled) {
        operation.release()->finish(&settled);
    }

protected:
    ~AsioOperation() = default;

    // Frees the operation. With a promise, it then submits the handler.
    virtual void finish(Promise* settled) = 0;
};

template <class R, class Handler, class Executor>
class AsioOperationFor final : public AsioOperation {
    using Traits = typename std::allocator_traits<
        typename Completion<R, Handler>::allocator_type>::template rebind_traits<AsioOperationFor>;
    using Allocator = typename Traits::allocator_type;

public:
    AsioOperationFor(Handler&& handler, const Executor& executor)
        : work_(executor), handler_(std::move(handler)) {}

    static Owner create(Handler handler, const Executor& executor) {
        Allocator allocator(asio::get_associated_allocator(handler, RetryingAllocator<void>()));
        AsioOperationFor* const memory = Traits::allocate(allocator, 1);
        try {
            return Owner(std::construct_at(memory, std::move(handler), executor));
        } catch (...) {
            Traits::deallocate(allocator, memory, 1);
            throw;
        }
    }

private:
    void finish(Promise* settled) override {
        // The handler may own what its allocator draws on, so it must outlive this memory.
        const asio::executor_work_guard<Executor> work = std::move(work_);
        Completion<R, Handler> completion{std::move(handler_), Ptr(settled)};
        Allocator allocator(completion.get_allocator());
        std::destroy_at(this);
        Traits::deallocate(allocator, this, 1);
        if (settled == nullptr) {
            return;
        }
        if constexpr (std::is_same_v<Executor, NoExecutor>) {
            completion();
        } else if constexpr (QueuesOnContext<Executor>) {
            asio::post(work.get_executor(), std::move(completion));
        } else {
            asio::dispatch(work.get_executor(), std::move(completion));
        }
    }

    asio::executor_work_guard<Executor> work_;
    Handler handler_;
};

} // namespace missive::detail
