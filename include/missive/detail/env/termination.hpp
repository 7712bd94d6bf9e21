// Termination: the end of an env, which any number of threads may wait for.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/runtime/env_dispatcher.hpp>

namespace missive::detail {

class Termination : public Counted {
public:
    explicit Termination(Runtime& runtime) : anchor_(LocalEndpoint::named(runtime, {})) {}

    bool isOver() const noexcept { return isOver_ || anchor_->runtime().isInherited(); }

    [[gnu::cold]] void announce() {
        std::unique_lock guard(mutex_);
        isOver_ = true;
        const PromiseSet waiters = std::exchange(waiters_, {});
        guard.unlock();
        waiters.succeedAll();
    }

    // Returns once the env's threads are gone too, and the blocks that they kept for reuse.
    [[gnu::cold]] void await() {
        Runtime& runtime = anchor_->runtime();
        if (runtime.isInherited()) {
            return;
        }
        const auto end = make<Promise>(*anchor_, Purpose::Operation);
        if (std::unique_lock guard(mutex_); !isOver_) {
            waiters_.add(*end);
            guard.unlock();
            const Scoped outside(currentContext, Context{});
            runtime.driver->blockForEnd(*end);
        }
        const std::lock_guard guard(joinMutex_);
        runtime.driver->join();
        BlockPool::trim();
        LargeBlocks::trim();
    }

    // For an env that is destroyed on one of its own threads, which cannot join itself.
    [[gnu::cold]] void finishElsewhere() {
        if (anchor_->runtime().hasOwnThreads()) {
            const Action wait = [self = Ptr(this)] { self->await(); };
            retrying([&] { std::thread(Action(wait)).detach(); });
        }
    }

private:
    Ptr<LocalEndpoint> anchor_;
    std::atomic<bool> isOver_{false};
    std::mutex mutex_; // guards waiters_
    PromiseSet waiters_;
    std::mutex joinMutex_;
};

} // namespace missive::detail
