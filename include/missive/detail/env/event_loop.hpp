// EventLoop: the driver of an env that runs on the user's io_context, with no threads of its own.
//
// It keeps run() from returning until the env has shut down, and touches the io_context no more
// after that. Any number of threads may run it.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/post.hpp>
#include <asio/query.hpp>
#include <asio/steady_timer.hpp>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/env/fork_service.hpp>
#include <missive/detail/pool/blocking_wait.hpp>
#include <missive/detail/pool/run_later.hpp>
#include <missive/detail/runtime/runtime.hpp>

namespace missive::detail {

class EventLoop final : public Driver, public std::enable_shared_from_this<EventLoop> {
public:
    using Executor = asio::io_context::executor_type;

    explicit EventLoop(Executor executor) : executor_(std::move(executor)) {}

    void start(Action tick) override {
        ForkService::of(context()).add(weak_from_this());
        timer_.emplace(executor_);
        // Last, since these keep the loop and the env alive even if something above throws.
        work_.emplace(executor_);
        tick_ = std::move(tick);
    }

    void schedule(Job& job, When /*when*/) noexcept override {
        if (isStopped_) {
            job.run(YieldFlag());
            return;
        }
        ++jobsWaiting_;
        retrying([&] {
            asio::post(executor_, [self = shared_from_this(), &job] {
                self->hasRun_ = true;
                --self->jobsWaiting_;
                if (!self->origin.isInherited()) {
                    job.run(YieldFlag::afterAMillisecond());
                }
            });
        });
    }

    void tickAt(TimePoint time) noexcept override {
        const std::lock_guard guard(mutex_);
        if (timer_ && time < nextTick_) {
            timer_->expires_at(nextTick_ = time);
            retrying([this] {
                timer_->async_wait([self = shared_from_this()](const asio::error_code& cancelled) {
                    if (!cancelled && !self->origin.isInherited()) {
                        self->tick();
                    }
                });
            });
        }
    }

    void stop() noexcept override {
        isStopped_ = true;
        const std::lock_guard guard(mutex_);
        tick_ = {};
        timer_.reset();
        work_.reset();
    }

    void abandonIfInherited() noexcept override {
        if (origin.isInherited()) {
            timer_.reset();
            releaseOnLoop(work_);
        }
    }

    bool isRunningHere() const noexcept override {
        return !isStopped_ && executor_.running_in_this_thread();
    }
    bool mayBlock() const noexcept override { return !isRunningHere(); }

    // The waiter rings the alarms itself, so that its timeout holds even if the loop stands still.
    void block(Promise& promise) override {
        const BlockingWait wait(promise);
        for (const TimePoint start = now(); !wait.waitFor(checkInterval);) {
            tick();
            if (!isStopped_ && isStandingStill(start)) {
                promise.giveUp({Errc::WouldDeadlock, "nobody is running the env's io_context"});
            }
        }
    }

    // A shutdown must finish. If nobody else runs the loop, this thread does, and with it any
    // other handlers that are ready there.
    void blockForEnd(Promise& promise) override {
        Runtime& runtime = runtimeOf(promise.target());
        const BlockingWait wait(promise);
        for (TimePoint start = now();;) {
            if (!runtime.isStopping()) {
                start = now();
            } else if (isStandingStill(start) || isIgnored(start, runtime.config.shutdownTimeout)) {
                break;
            }
            if (wait.waitFor(checkInterval)) {
                return;
            }
        }
        asio::io_context& loop = context();
        const bool wasStopped = loop.stopped();
        while (!promise.isSettled() || jobsWaiting_ > 0) {
            if (loop.stopped()) {
                loop.restart();
            }
            try {
                loop.run_one_for(checkInterval);
            } catch (...) { // this may be the env's destructor
                runtime.reporter.warn(Topic::Handlers,
                                      {"a handler of the io_context threw during the shutdown: ",
                                       textOf(std::current_exception())});
            }
        }
        if (wasStopped) {
            loop.stop();
        }
    }

private:
    static constexpr Duration checkInterval = std::chrono::milliseconds(10);

    asio::io_context& context() const noexcept {
        return asio::query(executor_, asio::execution::context);
    }

    bool isStandingStill(TimePoint since) {
        if (!hasRun_ && !hasPostedProbe_.exchange(true)) {
            runLater(*this, [] {});
        }
        return context().stopped() || (!hasRun_ && now() - since > std::chrono::seconds(2));
    }

    // Say, by a program that has finished calling poll() or run_for().
    bool isIgnored(TimePoint since, Duration patience) const {
        return jobsWaiting_ > 0 &&
               now() - since > std::max<Duration>(patience, std::chrono::seconds(2));
    }

    void tick() {
        std::unique_lock guard(mutex_);
        nextTick_ = TimePoint::max();
        const Action ring = tick_;
        guard.unlock();
        if (ring) {
            ring();
        }
    }

    Executor executor_;
    std::atomic<bool> isStopped_{false};
    std::atomic<bool> hasPostedProbe_{false};
    Relaxed<bool> hasRun_;
    std::atomic<std::size_t> jobsWaiting_{0};

    std::mutex mutex_; // guards the rest
    Action tick_;
    TimePoint nextTick_ = TimePoint::max();
    std::optional<asio::steady_timer> timer_;
    std::optional<asio::executor_work_guard<Executor>> work_;
};

} // namespace missive::detail
