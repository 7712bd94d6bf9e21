// runOn(executor): runs an env, or one endpoint, on the application's executor.
//
//     RpcEnv env(runOn(io.get_executor()), {.port = 7077});  // starts no threads
//     env.setupEndpoint<Window>("window", runOn(guiExecutor)); // any Asio executor
#pragma once

#include <concepts>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <asio/executor_work_guard.hpp>
#include <asio/is_executor.hpp>
#include <asio/post.hpp>
#include <asio/strand.hpp>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/env/context_shutdown.hpp>
#include <missive/detail/env/event_loop.hpp>
#include <missive/detail/env/fork_service.hpp>
#include <missive/detail/env/platform.hpp>
#include <missive/detail/typed/launch.hpp>

namespace missive {

namespace detail {

// The runner of one endpoint, so there is at most one job.
template <class Executor>
class Pinned final : public Runner, public std::enable_shared_from_this<Pinned<Executor>> {
public:
    explicit Pinned(const Executor& executor) : work_(std::in_place, executor) {}

    // Once the context is destroyed, the endpoint is as one whose loop is run no more.
    void follow(asio::execution_context& context) {
        ForkService::of(context).add(this->weak_from_this());
        hook_.emplace(context, [weak = this->weak_from_this()] {
            if (const auto self = weak.lock()) {
                self->stop();
            }
        });
    }

    void schedule(Job& job, When when) noexcept override {
        const std::lock_guard guard(mutex_);
        if (fallback_ != nullptr) {
            fallback_->schedule(job, when);
            return;
        }
        waiting_ = &job;
        if (!work_) {
            return;
        }
        retrying([this] {
            asio::post(work_->get_executor(), [self = this->shared_from_this()] {
                if (Job* const due = self->origin.isInherited() ? nullptr : self->takeJob()) {
                    due->run(YieldFlag::afterAMillisecond());
                }
            });
        });
    }

    void handOverTo(Runner& fallback) noexcept override {
        std::unique_lock guard(mutex_);
        fallback_ = &fallback;
        guard.unlock();
        if (Job* const job = takeJob()) {
            fallback.schedule(*job, When::Later);
        }
    }

    void stop() noexcept override {
        const std::lock_guard guard(mutex_);
        work_.reset();
    }

    void abandonIfInherited() noexcept override {
        if (origin.isInherited()) {
            releaseOnLoop(work_);
        }
    }

private:
    Job* takeJob() noexcept {
        const std::lock_guard guard(mutex_);
        return std::exchange(waiting_, nullptr);
    }

    std::optional<OnContextShutdown> hook_;
    std::mutex mutex_; // guards the rest
    std::optional<asio::executor_work_guard<Executor>> work_;
    Job* waiting_ = nullptr;
    Runner* fallback_ = nullptr;
};

} // namespace detail

template <class Executor>
struct RunOn : detail::RunnerOption {
    Executor executor;

private:
    friend detail::Access;

    std::shared_ptr<detail::Runner> makeRunner() const {
        auto runner = std::make_shared<detail::Pinned<Executor>>(executor);
        if constexpr (detail::HasContext<Executor>) {
            runner->follow(detail::contextOf(executor));
        }
        return runner;
    }

    detail::Platform makePlatform(const RpcEnvConfig& /*config*/) const
        requires std::same_as<Executor, asio::io_context::executor_type>
    {
        return {std::make_shared<detail::EventLoop>(executor),
                asio::make_strand(detail::ForkService::parentOnly(executor))};
    }
};

template <class Executor>
    requires(asio::execution::is_executor<Executor>::value || asio::is_executor<Executor>::value)
RunOn<Executor> runOn(Executor executor) {
    return {{}, std::move(executor)};
}

} // namespace missive
