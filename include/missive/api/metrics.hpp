// Metrics: a snapshot of an env's counters, and its form as Prometheus text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <missive/api/peer.hpp>
#include <missive/detail/base/text.hpp>

namespace missive {

struct EndpointMetrics {
    std::string name; // empty for the sum of all unnamed endpoints
    std::uint64_t mailboxDepth = 0;
    std::uint64_t messagesHandled = 0; // by those that have stopped too
};

// The bytes include those of earlier connections.
struct PeerMetrics {
    Peer peer;
    std::uint64_t connections = 0;
    std::uint64_t bytesSent = 0;
    std::uint64_t bytesReceived = 0;
};

struct Metrics {
    std::string env;
    std::uint64_t liveEndpoints = 0;
    std::uint64_t messagesHandled = 0; // by stopped endpoints too
    std::uint64_t asksPending = 0;
    std::uint64_t asksFailed = 0; // those that timed out included
    std::uint64_t asksTimedOut = 0;
    std::uint64_t deadLetters = 0;
    std::uint64_t connections = 0; // those still in their handshake included
    std::vector<EndpointMetrics> endpoints;
    std::vector<PeerMetrics> peers;

    // The text exposition format, version 0.0.4.
    std::string toPrometheus() const;
};

namespace detail {

// Percent-encoding keeps a label on its line, valid as UTF-8, and distinct from every other.
inline std::string label(std::string_view key, std::string_view value) {
    return join({key, "=\"", percentEncode(value, " !#$&'()*+,/:;<=>?@[]^{|}"), "\""});
}

class Exposition {
public:
    explicit Exposition(std::string_view env) : env_(label("env", env)) {}

    Exposition& family(std::string_view name, std::string_view help) {
        name_ = name;
        text += join({"# HELP missive_", name, " ", help, "\n# TYPE missive_", name,
                      name.ends_with("_total") ? " counter\n" : " gauge\n"});
        return *this;
    }
    void sample(std::uint64_t value, std::string_view labels = {}) {
        text += join(
            {"missive_", name_, "{", env_, labels.empty() ? "" : ",", labels, "} ", value, "\n"});
    }

    void samples(const std::vector<EndpointMetrics>& rows, std::uint64_t EndpointMetrics::* value) {
        for (const EndpointMetrics& row : rows) {
            sample(row.*value, label("endpoint", row.name));
        }
    }
    void samples(const std::vector<PeerMetrics>& rows, std::uint64_t PeerMetrics::* value) {
        for (const PeerMetrics& row : rows) {
            sample(row.*value, label("peer", row.peer.toString()));
        }
    }

    std::string text;

private:
    std::string env_;
    std::string_view name_;
};

} // namespace detail

inline std::string Metrics::toPrometheus() const {
    detail::Exposition out(env);
    out.family("endpoints", "Living endpoints.").sample(liveEndpoints);
    out.family("messages_handled_total", "Messages handled.").sample(messagesHandled);
    out.family("asks_pending", "Asks that await their reply.").sample(asksPending);
    out.family("asks_failed_total", "Asks that ended in an error.").sample(asksFailed);
    out.family("asks_timed_out_total", "Asks that timed out.").sample(asksTimedOut);
    out.family("dead_letters_total", "Sends that were lost or not confirmed.").sample(deadLetters);
    out.family("connections", "Open connections.").sample(connections);
    out.family("endpoint_mailbox_depth", "Messages accepted and not yet handled.")
        .samples(endpoints, &EndpointMetrics::mailboxDepth);
    out.family("endpoint_messages_handled_total", "Messages handled by an endpoint.")
        .samples(endpoints, &EndpointMetrics::messagesHandled);
    out.family("peer_connections", "Connections with a peer.")
        .samples(peers, &PeerMetrics::connections);
    out.family("peer_sent_bytes_total", "Bytes written to a peer.")
        .samples(peers, &PeerMetrics::bytesSent);
    out.family("peer_received_bytes_total", "Bytes read from a peer.")
        .samples(peers, &PeerMetrics::bytesReceived);
    return out.text;
}

} // namespace missive
