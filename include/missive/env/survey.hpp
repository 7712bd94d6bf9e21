// Gathers Metrics from the counters that mailboxes and connections keep anyway.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include <missive/env/metrics.hpp>
#include <missive/remote/network.hpp>

namespace missive::detail {

inline Metrics survey(Runtime& runtime, const Network& network) {
    Metrics metrics;
    metrics.env = runtime.config.name;
    metrics.asksPending = runtime.alarms.countAsks();
    metrics.asksFailed = runtime.failedAsks;
    metrics.asksTimedOut = runtime.timedOutAsks;
    metrics.deadLetters = runtime.reporter.deadLetters();

    const auto [living, handledByTheDead] = runtime.registry.census();
    metrics.liveEndpoints = living.size();
    metrics.messagesHandled = handledByTheDead;
    std::map<std::string, EndpointMetrics> endpoints;
    for (const Ptr<Cell>& cell : living) {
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

    std::map<Peer, PeerMetrics> peers;
    for (const Ptr<Connection>& connection : network.connections()) {
        ++metrics.connections;
        if (const Peer peer = connection->peer(); peer.id != 0) {
            PeerMetrics& row = peers[peer];
            ++row.connections;
            row.bytesSent += connection->bytesWritten();
            row.bytesReceived += connection->bytesRead();
        }
    }
    for (auto& [peer, row] : peers) {
        row.peer = peer;
        metrics.peers.push_back(std::move(row));
    }
    return metrics;
}

} // namespace missive::detail
