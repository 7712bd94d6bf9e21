// OnContextShutdown: calls a function when an Asio execution context is about to be destroyed.
//
// Whatever keeps a handler or an executor of the application's must let go of it then, as Asio's
// own services do: afterwards even destroying an executor touches freed memory.
//
// Threads: any. The function may run while the hook is being destroyed, so it must own what it
// uses.
#pragma once

#include <concepts>
#include <list>
#include <memory>
#include <utility>

#include <asio/execution.hpp>
#include <asio/execution_context.hpp>
#include <asio/query.hpp>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/base/function.hpp>

namespace missive::detail {

template <class Executor>
concept NamesItsContext = requires(const Executor& executor) {
    {
        asio::query(executor, asio::execution::context)
    } -> std::convertible_to<asio::execution_context&>;
};

// Of the Networking TS, as io_context::strand is.
template <class Executor>
concept OlderExecutor =
    !asio::execution::is_executor<Executor>::value && requires(const Executor& executor) {
        { executor.context() } -> std::convertible_to<asio::execution_context&>;
    };

template <class Executor>
concept HasContext = NamesItsContext<Executor> || OlderExecutor<Executor>;

template <HasContext Executor>
asio::execution_context& contextOf(const Executor& executor) {
    if constexpr (NamesItsContext<Executor>) {
        return asio::query(executor, asio::execution::context);
    } else {
        return executor.context();
    }
}

class OnContextShutdown {
public:
    OnContextShutdown(asio::execution_context& context, Action function)
        : hooks_(asio::use_service<Service>(context).hooks) {
        Hooks added;
        place_ = added.insert(added.end(), {std::move(function), {}});
        const Locked guard(forkLock);
        hooks_->splice(hooks_->begin(), added);
    }
    OnContextShutdown(OnContextShutdown&&) noexcept = default;
    OnContextShutdown& operator=(OnContextShutdown&&) = delete;
    ~OnContextShutdown() {
        if (hooks_) {
            Hooks removed;
            const Locked guard(forkLock);
            removed.splice(removed.end(), *hooks_, place_);
        }
    }

private:
    struct Hook {
        Action function; // empty once it has been taken
        ProcessStamp origin;
    };
    using Hooks = std::list<Hook>; // under forkLock; those that have been taken are at the back

    // Services shut down newest first, so the context's scheduler still works meanwhile.
    class Service final : public asio::execution_context::service {
    public:
        static inline asio::execution_context::id id;

        explicit Service(asio::execution_context& context) : service(context) {}

        // For hooks that were added during the shutdown, by the destructor of some handler.
        ~Service() override { shutdown(); }

        const std::shared_ptr<Hooks> hooks = std::make_shared<Hooks>();

    private:
        void shutdown() override {
            for (Hook hook = takeNewest(); hook.function; hook = takeNewest()) {
                if (!hook.origin.isInherited()) {
                    hook.function();
                }
            }
        }

        Hook takeNewest() const noexcept {
            const Locked guard(forkLock);
            if (hooks->empty()) {
                return {};
            }
            hooks->splice(hooks->end(), *hooks, hooks->begin());
            return std::exchange(hooks->back(), {});
        }
    };

    std::shared_ptr<Hooks> hooks_;
    Hooks::iterator place_;
};

} // namespace missive::detail
