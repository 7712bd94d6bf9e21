// What the master, its workers and their clients say to each other.
#pragma once

#include <cstdint>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include <cereal/types/chrono.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>
#include <missive/endpoint.hpp>

namespace cluster {

struct BoundPortsRequest;
struct RequestWorkers;
struct RegisterWorker;
struct WorkerLatestState;
struct Heartbeat;
struct RegisteredWorker;
struct RegisterWorkerFailed;
struct ReconnectWorker;
struct CountWords;

using MasterApi = missive::Protocol<BoundPortsRequest, RequestWorkers, RegisterWorker,
                                    WorkerLatestState, Heartbeat, CountWords>;
using WorkerApi =
    missive::Protocol<RegisteredWorker, RegisterWorkerFailed, ReconnectWorker, CountWords>;

using MasterRef = missive::RpcEndpointRef<MasterApi>;
using WorkerRef = missive::RpcEndpointRef<WorkerApi>;

inline constexpr auto masterName = "Master";

// From anyone to the master.

struct BoundPorts {
    std::uint16_t rpcPort = 0;
};
struct BoundPortsRequest {
    static constexpr auto wireName = "cluster.BoundPortsRequest";
    using Reply = BoundPorts;
};

struct WorkerSummary {
    std::string id;
    bool isAlive = false;
};
struct RequestWorkers {
    static constexpr auto wireName = "cluster.RequestWorkers";
    using Reply = std::vector<WorkerSummary>;
};

// From a client to the master, and from there to a worker.

struct CountWords {
    static constexpr auto wireName = "cluster.CountWords";
    using Reply = std::uint64_t;
    std::string uri; // on the client's file server
};

// A count takes as long as its file needs. It is heartbeats that find a lost worker.
inline constexpr auto noTimeout = missive::Duration::max();

// From a worker to the master.

struct RegisterWorker {
    static constexpr auto wireName = "cluster.RegisterWorker";
    std::string id;
    WorkerRef worker;
    std::uint32_t cores = 0;
};
struct WorkerLatestState {
    static constexpr auto wireName = "cluster.WorkerLatestState";
    std::string id;
    std::uint32_t running = 0;
};
struct Heartbeat {
    static constexpr auto wireName = "cluster.Heartbeat";
    std::string id;
};

// From the master to a worker.

struct RegisteredWorker {
    static constexpr auto wireName = "cluster.RegisteredWorker";
    MasterRef master;
    missive::Duration workerTimeout{};
    bool isDuplicate = false;
};
struct RegisterWorkerFailed {
    static constexpr auto wireName = "cluster.RegisterWorkerFailed";
    std::string reason;
};
struct ReconnectWorker {
    static constexpr auto wireName = "cluster.ReconnectWorker";
};

// One write per line, so that the lines of several threads do not mix.
void log(const auto&... parts) {
    std::ostringstream line;
    (line << ... << parts) << '\n';
    std::cerr << line.str();
}

} // namespace cluster
