// For a child process that goes on running the application's io_context after fork(). The envs
// that it has inherited must neither run there, nor keep run() from returning.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <asio/dispatch.hpp>
#include <asio/execution.hpp>
#include <asio/execution_context.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/query.hpp>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/pool/driver.hpp>

namespace missive::detail {

// A loop, as the process that made this may use it.
struct OwnLoop : ProcessStamp {
    asio::io_context::executor_type executor;
};

// Runs functions on a loop, and drops them in a child process. It is a single pointer, so that a
// strand of it still fits into an any_io_executor without an allocation.
template <bool MayRunInline = true>
class ParentOnlyExecutor {
public:
    explicit ParentOnlyExecutor(const OwnLoop& loop) noexcept : loop_(&loop) {}
    bool operator==(const ParentOnlyExecutor&) const = default;

    asio::io_context& query(asio::execution::context_t /*property*/) const noexcept {
        return asio::query(loop_->executor, asio::execution::context);
    }
    static constexpr asio::execution::blocking_t
    query(asio::execution::blocking_t /*property*/) noexcept {
        if constexpr (MayRunInline) {
            return asio::execution::blocking_t::possibly_t();
        } else {
            return asio::execution::blocking_t::never_t();
        }
    }
    ParentOnlyExecutor<false> require(asio::execution::blocking_t::never_t /*property*/) const {
        return ParentOnlyExecutor<false>(*loop_);
    }
    ParentOnlyExecutor<true> require(asio::execution::blocking_t::possibly_t /*property*/) const {
        return ParentOnlyExecutor<true>(*loop_);
    }

    template <class F>
    void execute(F function) const {
        auto unlessForked = [loop = loop_, function = std::move(function)]() mutable {
            if (!loop->isInherited()) {
                function();
            }
        };
        if constexpr (MayRunInline) {
            asio::dispatch(loop_->executor, std::move(unlessForked));
        } else {
            asio::post(loop_->executor, std::move(unlessForked));
        }
    }

private:
    const OwnLoop* loop_;
};

// Gives up the work once its loop runs. A loop that loses its last work stops, so giving it up at
// once would make the child's first run() return without doing anything.
template <class Executor>
void releaseOnLoop(std::optional<asio::executor_work_guard<Executor>>& work) {
    if (work) {
        const Executor executor = work->get_executor();
        asio::post(executor, [released = std::move(*work)] {});
        work.reset();
    }
}

// Threads: any.
class ForkService final : public asio::execution_context::service {
public:
    using key_type = ForkService;
    static inline asio::execution_context::id id;

    explicit ForkService(asio::execution_context& context) : service(context) {}

    static ForkService& of(asio::execution_context& context) {
        return asio::use_service<ForkService>(context);
    }

    static ParentOnlyExecutor<> parentOnly(const asio::io_context::executor_type& executor) {
        std::list<OwnLoop>& loops = of(asio::query(executor, asio::execution::context)).loops_;
        const Locked guard(forkLock);
        const auto found = std::ranges::find_if(loops, [&](const OwnLoop& loop) {
            return !loop.isInherited() && loop.executor == executor;
        });
        return ParentOnlyExecutor<>(
            found != loops.end() ? *found : loops.emplace_back(OwnLoop{{}, executor}));
    }

    // The runner is abandoned when the child calls notify_fork().
    void add(std::weak_ptr<Runner> runner) {
        const Locked guard(forkLock);
        if (runners_.size() == runners_.capacity()) {
            std::erase_if(runners_, [](const auto& each) { return each.expired(); });
            runners_.reserve(2 * runners_.size());
        }
        runners_.push_back(std::move(runner));
    }

private:
    void shutdown() override {}

    void notify_fork(asio::execution_context::fork_event event) override {
        if (event == asio::execution_context::fork_child) {
            for (const std::weak_ptr<Runner>& each : runners_) {
                if (const std::shared_ptr<Runner> runner = each.lock()) {
                    runner->abandonIfInherited();
                }
            }
        }
    }

    // Both under forkLock.
    std::list<OwnLoop> loops_;
    std::vector<std::weak_ptr<Runner>> runners_;
};

} // namespace missive::detail
