// Gathers Metrics from the counters that mailboxes and connections keep anyway.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <missive/api/metrics.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/network.hpp>

namespace missive::detail {

// A template only so that it is compiled where metrics are read.
template <class = void>
[[gnu::cold]] Metrics survey(Runtime& runtime, const Network& network) {
    Metrics metrics;
    metrics.env = runtime.config.name;
    if (runtime.isInherited()) {
        return metrics;
    }
    metrics.asksPending = runtime.alarms.countAsks();
    metrics.asksTimedOut = runtime.timedOutAsks; // read first, since the next includes it
    metrics.asksFailed = runtime.failedAsks;
    metrics.deadLetters = runtime.reporter.deadLetters();

    RetryingMap<std::string, EndpointMetrics> endpoints;
    const auto [living, handledByEnded] =
        runtime.registry.census([&](const std::string& name, std::uint64_t handled) {
            if (handled > 0) {
                endpoints[name].messagesHandled = handled;
            }
        });
    metrics.liveEndpoints = living.size();
    metrics.messagesHandled = handledByEnded;
    for (const Ptr<LocalEndpoint>& cell : living) {
        const Mailbox::Status status = cell->status();
        const std::string name = cell->identity().name;
        EndpointMetrics& row = endpoints[name.starts_with(unnamedPrefix) ? "" : name];
        row.mailboxDepth += status.accepted - status.handled;
        row.messagesHandled += status.handled;
        metrics.messagesHandled += status.handled;
    }
    for (auto& [name, row] : endpoints) {
        row.name = name;
        metrics.endpoints.push_back(std::move(row));
    }

    metrics.connections = network.connections().size();
    for (const auto& [peer, traffic] : network.connections().traffic()) {
        metrics.peers.push_back(
            {peer, traffic.connections, traffic.bytesSent, traffic.bytesReceived});
    }
    return metrics;
}

} // namespace missive::detail
