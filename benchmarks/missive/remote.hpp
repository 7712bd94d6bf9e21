// The halves of missive's workloads between two processes. `makeEnv` picks the policies.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "driving.hpp"
#include "harness/program.hpp"

namespace bench {

inline std::string nameOf(Count endpoint) {
    return "endpoint-" + std::to_string(endpoint);
}

template <class... Messages>
RefTo<Messages...> lookUp(auto& env, const Options& options, Count endpoint = 0) {
    return env.template setupEndpointRef<missive::Protocol<Messages...>>(
        missive::RpcAddress::fromUrl(options.connect), nameOf(endpoint));
}

template <auto makeEnv, class M = Request>
void serveAsks(const Options& options) {
    auto env = makeEnv(options);
    for (Count endpoint = 0; endpoint < options.endpoints; ++endpoint) {
        env.template setupEndpoint<Adder<M>>(nameOf(endpoint), options.work);
    }
    serve(options, env.address().toUrl());
}

template <auto makeEnv, class Way, class M>
void askServer(const Options& options) {
    auto env = makeEnv(options);
    std::vector<RefTo<M>> adders(options.endpoints);
    for (Count endpoint = 0; endpoint < options.endpoints; ++endpoint) {
        adders[endpoint] = lookUp<M>(env, options, endpoint);
    }
    Asks<M> asks(options, std::move(adders));
    Way::run(env, asks);
}

template <auto makeEnv, class Way = ByThen, class M = Request>
constexpr Workload asking{askServer<makeEnv, Way, M>, serveAsks<makeEnv, M>};

template <class... Messages>
void serveStream(const Options& options) {
    auto env = makeDefaultEnv(options);
    for (Count endpoint = 0; endpoint < options.endpoints; ++endpoint) {
        env.setupEndpoint<Sink<Messages...>>(nameOf(endpoint));
    }
    serve(options, env.address().toUrl());
}

} // namespace bench
