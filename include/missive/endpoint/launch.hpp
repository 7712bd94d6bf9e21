// Setting up an endpoint, and the options that may come before its constructor's arguments.
#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include <missive/dispatch/own_thread.hpp>
#include <missive/endpoint/host.hpp>

namespace missive {

// The endpoint has a thread of its own, which runs nothing else.
struct Isolated {};

// Its handlers run at once on several threads, in no order. It must guard its own state.
struct Concurrent {};

namespace detail {

inline void apply(Isolated /*option*/, Runtime& runtime, Setup& setup) {
    if (!runtime.driver->isSimulated()) {
        setup.runner = std::make_shared<OwnThread>(setup.name.value_or("isolated"));
    }
}

inline void apply(Concurrent /*option*/, Runtime& /*runtime*/, Setup& setup) {
    setup.isConcurrent = true;
}

inline void apply(const Restart& option, Runtime& /*runtime*/, Setup& setup) {
    setup.restarter = std::make_unique<Restarter>(option);
}

// Other headers add options by deriving from this, with a member makeRunner().
struct RunnerOption {};

void apply(const std::derived_from<RunnerOption> auto& option, Runtime& /*runtime*/, Setup& setup) {
    setup.runner = option.makeRunner();
}

template <class T>
concept EndpointOption = std::same_as<T, Isolated> || std::same_as<T, Concurrent> ||
                         std::same_as<T, Restart> || std::derived_from<T, RunnerOption>;

template <class E, bool Restarts>
struct Launcher {
    template <class Option, class... Args>
        requires EndpointOption<std::remove_cvref_t<Option>>
    static Ptr<Cell> launch(Runtime& runtime, Setup& setup, Option&& option, Args&&... args) {
        detail::apply(option, runtime, setup);
        constexpr bool isRestart = std::is_same_v<std::remove_cvref_t<Option>, Restart>;
        return Launcher<E, (Restarts || isRestart)>::launch(runtime, setup,
                                                            std::forward<Args>(args)...);
    }

    template <class... Args>
    static Ptr<Cell> launch(Runtime& runtime, Setup& setup, Args&&... args) {
        setup.hasOnStart = Host<E>::hasOnStart;
        setup.hearsNetwork = Host<E>::hearsNetwork;
        auto cell = make<Cell>(runtime);
        std::unique_ptr<Behaviour> behaviour;
        if constexpr (Restarts) {
            static_assert((std::copy_constructible<std::decay_t<Args>> && ...),
                          "missive: Restart keeps copies of the constructor's arguments; pass "
                          "copyable ones, and std::ref(x) for a reference.");
            setup.restarter->build = [... kept = std::forward<Args>(args)](Cell& owner) {
                return std::make_unique<Host<E>>(owner, kept...);
            };
            behaviour = setup.restarter->build(*cell);
        } else {
            behaviour = std::make_unique<Host<E>>(*cell, std::forward<Args>(args)...);
        }
        cell->launch(std::move(behaviour), std::move(setup));
        return cell;
    }
};

template <Endpoint E, class... Args>
RpcEndpointRef<ProtocolOf<E>> launch(Runtime& runtime, Setup setup, Args&&... args) {
    if constexpr (checkEndpoint<E>()) {
        return Access::make<RpcEndpointRef<ProtocolOf<E>>>(
            Launcher<E, false>::launch(runtime, setup, std::forward<Args>(args)...));
    } else {
        return {};
    }
}

} // namespace detail
} // namespace missive
