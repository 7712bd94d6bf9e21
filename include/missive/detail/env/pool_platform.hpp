// The default platform: a thread pool whose idle workers poll an io_context.
#pragma once

#include <memory>

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>

#include <missive/detail/base/fork.hpp>
#include <missive/detail/env/platform.hpp>
#include <missive/detail/pool/thread_pool.hpp>
#include <missive/transport/post.hpp>

namespace missive::detail {

// A template only so that its code is compiled where an env is made.
template <class Unused>
class AsioPoller final : public Poller {
public:
    [[gnu::cold]] ~AsioPoller() override = default;
    IoExecutor executor() noexcept { return io_.get_executor(); }

    // A hook may fork in the middle of polling. The child must leave the parent's events alone.
    [[gnu::noinline]] bool poll() noexcept override {
        return !origin_.isInherited() && io_.poll_one() > 0;
    }
    void wait() noexcept override {
        if (!origin_.isInherited()) {
            io_.run_one();
        }
    }
    [[gnu::noinline]] void interrupt() noexcept override {
        postTo(executor(), [] {});
    }

private:
    ProcessStamp origin_;
    asio::io_context io_{1};
    asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};
};

template <class Unused>
[[gnu::cold]] Platform makePoolPlatform(const RpcEnvConfig& config) {
    const auto pool = std::make_shared<ThreadPool>(config);
    const auto poller = std::make_shared<AsioPoller<Unused>>();
    // An env that never touches the network never polls it.
    return {pool, poller->executor(), [pool, poller] { pool->attach(poller); }};
}

} // namespace missive::detail
