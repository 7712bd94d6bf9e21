// Gathers Metrics from the counters that mailboxes and connections keep anyway.
#pragma once

#include <string>
#include <utility>

#include <missive/api/metrics.hpp>
#include <missive/detail/base/retrying_map.hpp>
#include <missive/detail/net/network.hpp>

namespace missive::detail {

inline Metrics survey(Runtime& runtime, const Network& network) {
    Metrics metrics;
    metrics.env = runtime.config.name;
    if (runtime.isInherited()) {
        return metrics;
    }
    metrics.asksPending = runtime.alarms.countAsks();
    metrics.asksTimedOut = runtime.timedOutAsks; // read first, since the next includes it
    metrics.asksFailed = runtime.failedAsks;
    metrics.deadLetters = runtime.reporter.deadLetters();

    RetryingVector<Ptr<LocalEndpoint>> living;
    const auto ended = runtime.handled.read([&] { living = runtime.registry.all(); });
    metrics.liveEndpoints = living.size();
    metrics.messagesHandled = ended.total;
    RetryingMap<std::string, EndpointMetrics> endpoints;
    for (const auto& [name, handled] : ended.byName) {
        endpoints[name].messagesHandled = handled;
    }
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
