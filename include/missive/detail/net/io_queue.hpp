// IoQueue: runs the network's steps on the I/O executor, now or after a delay, until it is closed.
//
// Threads: any, except where noted.
// Ownership: the network and its connections; timers hold it too.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <missive/detail/base/function.hpp>
#include <missive/detail/runtime/local_endpoint.hpp>
#include <missive/transport/abstract_transport.hpp>
#include <missive/transport/post.hpp>

namespace missive::detail {

class IoQueue final : public Counted {
public:
    // What must not outlive the env, though refs may keep the network.
    struct Io {
        IoExecutor executor;
        Ptr<AbstractTransport> transport;
        Action activate; // called once, before the executor is first used
    };

    IoQueue(Runtime& runtime, Io io)
        : clock_(LocalEndpoint::named(runtime, {})), io_(std::move(io)) {}

    Runtime& runtime() const noexcept { return runtimeOf(*clock_); }

    // The target of the network's timers.
    Target& clock() const noexcept { return *clock_; }

    [[gnu::noinline]] void post(const Action& step) {
        const std::lock_guard guard(mutex_);
        if (io_) {
            if (io_->activate) {
                std::exchange(io_->activate, {})();
            }
            postTo(io_->executor, step);
        }
    }

    // Giving the promise up cancels the step.
    [[gnu::cold]] Ptr<Promise> after(Duration delay, Action step) {
        Ptr<Promise> timer = delayFor(*clock_, delay);
        timer->whenSettled([self = Ptr(this), step = std::move(step)](const Promise& due) {
            if (!due.error()) {
                self->post(step);
            }
        });
        return timer;
    }

    // On the executor, while a connection keeps the network from closing this.
    std::unique_ptr<Stream> dial(const RpcAddress& address) {
        return io_->transport->dial(io_->executor, address);
    }

    [[gnu::cold]] void close() {
        const std::lock_guard guard(mutex_);
        io_.reset();
    }

private:
    const Ptr<Target> clock_;
    std::mutex mutex_; // guards io_
    std::optional<Io> io_;
};

} // namespace missive::detail
