// Setting up an endpoint: its options are taken from the front of its constructor's arguments.
#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include <missive/api/options.hpp>
#include <missive/detail/typed/host.hpp>

namespace missive::detail {

inline void apply(Isolated /*option*/, Setup& setup) {
    setup.isIsolated = true;
}

inline void apply(Concurrent /*option*/, Setup& setup) {
    setup.isConcurrent = true;
}

inline void apply(const Restart& option, Setup& setup) {
    setup.restart = option;
}

// Other headers add options by deriving from this, with a member makeRunner().
struct RunnerOption {};

void apply(const std::derived_from<RunnerOption> auto& option, Setup& setup) {
    setup.runner = Access::makeRunner(option);
}

template <class T>
concept EndpointOption = std::same_as<T, Isolated> || std::same_as<T, Concurrent> ||
                         std::same_as<T, Restart> || std::derived_from<T, RunnerOption>;

template <class E, bool Restarts>
struct Launcher {
    template <class Option, class... Args>
        requires EndpointOption<std::remove_cvref_t<Option>>
    static Ptr<Actor> launch(EnvServices& dispatcher, Setup& setup, Option&& option,
                             Args&&... args) {
        detail::apply(option, setup);
        constexpr bool isRestart = std::is_same_v<std::remove_cvref_t<Option>, Restart>;
        return Launcher<E, (Restarts || isRestart)>::launch(dispatcher, setup,
                                                            std::forward<Args>(args)...);
    }

    template <class... Args>
    static Ptr<Actor> launch(EnvServices& dispatcher, Setup& setup, Args&&... args) {
        setup.hasOnStart = Host<E>::hasOnStart;
        setup.hearsNetwork = Host<E>::hearsNetwork;
        auto actor = dispatcher.makeActor();
        std::unique_ptr<Behaviour> behaviour;
        if constexpr (Restarts) {
            static_assert((std::copy_constructible<std::decay_t<Args>> && ...),
                          "missive: Restart keeps copies of the constructor's arguments; pass "
                          "copyable ones, and std::ref(x) for a reference.");
            setup.rebuild = [... kept = std::forward<Args>(args)](Actor& owner) {
                return std::unique_ptr<Behaviour>(new Host<E>(owner, kept...));
            };
            behaviour = setup.rebuild(*actor);
        } else {
            behaviour.reset(new Host<E>(*actor, std::forward<Args>(args)...));
        }
        dispatcher.launch(*actor, std::move(behaviour), std::move(setup));
        return actor;
    }
};

template <Endpoint E, class... Args>
RpcEndpointRef<ProtocolOf<E>> launch(EnvServices& dispatcher, Setup&& setup, Args&&... args) {
    if constexpr (checkEndpoint<E>()) {
        return Access::make<RpcEndpointRef<ProtocolOf<E>>>(
            Launcher<E, false>::launch(dispatcher, setup, std::forward<Args>(args)...));
    } else {
        return {};
    }
}

} // namespace missive::detail
