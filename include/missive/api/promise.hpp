// Promise<R>: the producing end of a Future, for work that is more than one ask.
//
// The first outcome stands: a value, an error, an abort, or the end of the env.
// Threads: any, several at once, except to move or destroy it.
// Ownership: move-only. It may outlive its env. The abort hook lives as long as the future does.
#pragma once

#include <atomic>
#include <concepts>
#include <functional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <missive/api/ref.hpp>

namespace missive {

template <class R>
class Promise {
public:
    Promise() = default;

    // `source` is the endpoint that the work waits for. The promise belongs to the env of that ref,
    // and fails with EnvStopped when that has shut down, or at its shutdownTimeout.
    //
    // `onAbort` runs when the future is given up, by abort() or for such an end, on the thread that
    // does so and before the waiter hears of it. It may still give the promise an outcome. It must
    // not throw, and runs more than once if several threads give up at the same time.
    template <AnyProtocol P>
    explicit Promise(const RpcEndpointRef<P>& source, std::function<void()> onAbort = {}) {
        if (!source) {
            throw RpcError(Errc::InvalidAddress, "a Promise cannot wait for an empty ref");
        }
        detail::Target& target = *detail::Access::inside(source);
        state_ = detail::make<State>(target, std::move(onAbort));
        // A timeout that never expires: the env cancels its timeouts when it ends.
        const detail::Timeout never{Duration::max(), ""};
        detail::envOf(target).admitAsk(*state_, &never, false);
    }

    Promise(Promise&&) noexcept = default;
    Promise& operator=(Promise other) noexcept {
        std::swap(state_, other.state_);
        return *this;
    }

    // Dropping a promise that has no outcome fails its future with NoReply, unless `onAbort` led to
    // that: the future then fails for the reason that it was given up.
    ~Promise() {
        if (state_ && !hasOutcome() && !state_->isGivenUp) {
            state_->fail({Errc::NoReply, "its Promise was dropped without an outcome", true});
        }
    }

    // Each call gives a handle on the same outcome.
    Future<R> future() const { return detail::Access::make<Future<R>>(detail::Ptr(&state())); }

    // Whether it is too late to give it one.
    bool hasOutcome() const { return state().isSettled() || state().failIfInherited(); }

    template <std::convertible_to<R> Value = R>
        requires(!std::is_void_v<R>)
    void setValue(Value&& value) const {
        R made = std::forward<Value>(value);
        // Relaxed: it only picks the one caller that may write the value, which fulfil() publishes.
        if (!state().hasValue.exchange(true, std::memory_order_relaxed)) {
            state().fulfil(std::move(made));
        }
    }
    void setValue() const
        requires std::is_void_v<R>
    {
        state().succeed();
    }

    void setError(RpcError error) const { state().failWith(std::move(error)); }

private:
    class State final : public detail::PromiseFor<R> {
    public:
        State(detail::Target& source, std::function<void()> onAbort)
            : detail::PromiseFor<R>(source, detail::Purpose::Operation),
              onAbort_(std::move(onAbort)) {}

        std::atomic<bool> hasValue{false};
        std::atomic<bool> isGivenUp{false};

    private:
        bool withdraw(bool /*recall*/) noexcept override {
            isGivenUp = true;
            if (onAbort_ && !this->target().dispatcher().isKilled) {
                onAbort_();
            }
            return true; // the work may have been done in part
        }

        const std::function<void()> onAbort_;
    };

    State& state() const {
        if (!state_) {
            throw std::logic_error("this Promise is empty");
        }
        return *state_;
    }

    detail::Ptr<State> state_;
};

} // namespace missive
