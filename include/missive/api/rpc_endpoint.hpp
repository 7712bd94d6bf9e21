// RpcEndpoint<P>: the base of every endpoint.
//
// Give the derived class a public handler for each message of P, and any of the hooks:
//
//     Reply receive(M);                               // or Task<Reply>
//     void receiveAndReply(M, RpcCallContext<Reply>); // to answer later
//
// Promises: onStart runs first, onStop last and once. Handlers, hooks, timers and then() callbacks
// never overlap and see each other's writes, on whichever threads they run.
#pragma once

#include <concepts>
#include <exception>
#include <optional>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include <missive/api/ref.hpp>
#include <missive/api/timer.hpp>

namespace missive {

template <AnyProtocol P>
class RpcEndpoint;

namespace detail {
template <class P>
P protocolOf(const RpcEndpoint<P>&);
} // namespace detail

template <class E>
concept Endpoint = requires(const E& endpoint) { detail::protocolOf(endpoint); };

template <Endpoint E>
using ProtocolOf = decltype(detail::protocolOf(std::declval<const E&>()));

// What the hooks that an endpoint leaves out return.
struct NoHook {};

namespace detail {

// launch.hpp
template <Endpoint E, class... Args>
RpcEndpointRef<ProtocolOf<E>> launch(EnvServices& dispatcher, Setup&& setup, Args&&... args);

} // namespace detail

// What an endpoint may do with its env.
class EnvHandle {
public:
    // Sets up an endpoint without a name. Options come first, then the constructor's arguments.
    template <Endpoint E, class... Args>
    RpcEndpointRef<ProtocolOf<E>> spawn(Args&&... args) const {
        return detail::launch<E>(*dispatcher_, {}, std::forward<Args>(args)...);
    }

    // Returns at once. The endpoint handles what it has accepted, then runs onStop.
    void stop(const AnyRef& ref) const {
        const detail::Ptr<detail::Target>& target = detail::Access::inside(ref);
        if (!target || !target->isLocal() || &target->dispatcher() != dispatcher_) {
            throw RpcError(Errc::InvalidAddress,
                           detail::join({"cannot stop ", target ? ref.uri() : "an empty ref",
                                         ": it is no endpoint of this env"}));
        }
        dispatcher_->stop(static_cast<detail::Actor&>(*target));
    }

    // Starts the shutdown and returns at once.
    void shutdown() const { dispatcher_->shutdown(); }

    // Whether the shutdown has begun, or the env is inherited.
    bool isStopping() const noexcept { return dispatcher_->isStopping(); }

    // Whether this process was forked from the one that made the env.
    bool isInherited() const noexcept { return dispatcher_->isInherited(); }

private:
    friend detail::Access;
    explicit EnvHandle(detail::EnvServices& dispatcher) noexcept
        : keeper_(&dispatcher), dispatcher_(&dispatcher) {}
    // The endpoint keeps its env alive, and its count is not one that all cores write.
    explicit EnvHandle(detail::Actor& endpoint) noexcept
        : keeper_(&endpoint), dispatcher_(&detail::envOf(endpoint)) {}

    detail::Ptr<detail::Counted> keeper_;
    detail::EnvServices* dispatcher_;
};

template <AnyProtocol P>
class RpcEndpoint {
public:
    // Hide these with your own, which return void. All but onStop and onError may return Task<>.
    NoHook onStart() const noexcept { return {}; }
    NoHook onStop() const noexcept { return {}; }
    NoHook onError(const std::exception_ptr& /*error*/) const noexcept { return {}; }
    NoHook onConnected(const Peer& /*peer*/) const noexcept { return {}; }
    NoHook onDisconnected(const Peer& /*peer*/) const noexcept { return {}; }
    NoHook onNetworkError(const RpcError& /*error*/, const Peer& /*peer*/) const noexcept {
        return {};
    }

    // The helpers work from onStart on. These three may be called from any thread.

    RpcEndpointRef<P> self() const {
        return detail::Access::make<RpcEndpointRef<P>>(detail::Ptr(&actor()));
    }
    EnvHandle env() const { return detail::Access::make<EnvHandle>(actor()); }
    void stop() const { actor().stop(); }

    // The rest are for the endpoint's own handlers. Timers and watches end with the endpoint.

    template <std::invocable F>
    Timer after(Timespan delay, F function, std::optional<Urgent> urgent = {}) const {
        return startTimer(delay, std::nullopt, std::move(function), urgent.has_value());
    }

    // Ticks that are overdue merge into one.
    template <std::invocable F>
    Timer every(Timespan period, F function, std::optional<Urgent> urgent = {}) const {
        if (period <= Duration::zero()) {
            throw RpcError(Errc::InvalidConfig, "the period of every() must be positive");
        }
        return startTimer(period, period, std::move(function), urgent.has_value());
    }

    // For co_await.
    Future<void> delay(Timespan length) const {
        return detail::Access::make<Future<void>>(detail::delayFor(actor(), length));
    }

    // Calls `function` once, after the last message from the watched endpoint, with the reason:
    // it has stopped, was not found, or is out of reach. Cancel the handle to stop watching.
    template <std::invocable<const RpcError&> F>
    Timer watch(const AnyRef& ref, F function) const {
        const detail::Ptr<detail::Target>& target = detail::Access::inside(ref);
        if (!target) {
            throw RpcError(Errc::InvalidAddress, "cannot watch an empty ref");
        }
        detail::Actor& watcher = ownTurn();
        const auto state = detail::make<detail::Cancellation>();
        auto end = detail::envOf(*target).watch(*target, watcher.identity().name);
        state->track(end);
        auto onEnd = [state, function = std::move(function)](detail::Promise& ended) mutable {
            if (const auto& reason = ended.error(); !state->isCancelled()) {
                detail::invokeHandler(std::move(function), *reason);
            }
        };
        detail::callBack(watcher, std::move(end), std::move(onEnd), detail::Envelope::Kind::Event);
        return detail::Access::make<Timer>(state);
    }

private:
    friend detail::Access;

    detail::Actor& actor() const {
        if (inside_ == nullptr) {
            throw std::logic_error("an endpoint's helpers work from onStart on, not in its "
                                   "constructor");
        }
        return *inside_;
    }

    detail::Actor& ownTurn() const {
        if (detail::currentContext.actor != &actor()) {
            throw std::logic_error("after(), every() and watch() are for the endpoint's own "
                                   "handlers; from elsewhere, send it a message");
        }
        return *inside_;
    }

    template <class F>
    Timer startTimer(Duration delay, std::optional<Duration> period, F function,
                     bool isUrgent) const {
        detail::Actor& owner = ownTurn();
        const auto state = detail::make<detail::Cancellation>();
        const TimePoint due = detail::saturatingAdd(owner.dispatcher().now(), delay);
        detail::armTimer(owner, state, {detail::sourceOfNewTimer(), due, period, isUrgent},
                         detail::Ptr<detail::TimerFunction>::adopt(
                             new detail::TimerFunctionOf<F>(std::move(function))));
        return detail::Access::make<Timer>(state);
    }

    detail::Actor* inside_ = nullptr;
};

} // namespace missive
