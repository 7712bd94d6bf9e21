// Two versions of one protocol. The second adds a message, lists them in another order, renames a
// C++ type, and appends fields: one to a nested struct, and one to a reply.
#pragma once

#include <cstdint>
#include <iostream>
#include <string>
#include <utility>

#include "ledger.hpp"

namespace node {

struct Rename {
    static constexpr auto wireName = "jobs.Rename";
    std::string name;
    void serialize(auto& ar) { ar(name); }
};

namespace v1 {

struct Resources {
    std::uint32_t cores = 0;
    void serialize(auto& ar) { ar(cores); }
};
struct Receipt {
    std::string text;
    void serialize(auto& ar) { ar(text); }
};
struct Launch {
    static constexpr auto wireName = "jobs.Launch";
    using Reply = Receipt;
    Resources resources;
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(resources, job); }
};
using Api = missive::Protocol<Launch, Rename>;

struct Worker : missive::RpcEndpoint<Api> {
    void receive(Rename rename) { name = std::move(rename.name); }
    Receipt receive(Launch launch) const {
        return {name + " runs job " + std::to_string(launch.job) + " on " +
                std::to_string(launch.resources.cores) + " cores"};
    }
    std::string name;
};

inline void call(const missive::RpcEndpointRef<Api>& worker) {
    worker.send(Rename{"ada"});
    std::cout << worker.askSync(Launch{{4}, 42}).text << '\n';
}

} // namespace v1

namespace v2 {

struct Resources {
    std::uint32_t cores = 0;
    std::uint32_t gpus = 1;
    void serialize(auto& ar) { ar(cores, gpus); }
};
struct Receipt {
    std::string text;
    std::int64_t queue = -1;
    void serialize(auto& ar) { ar(text, queue); }
};
struct StartJob {
    static constexpr auto wireName = "jobs.Launch";
    using Reply = Receipt;
    Resources resources;
    std::uint32_t job = 0;
    void serialize(auto& ar) { ar(resources, job); }
};
struct Drain {
    static constexpr auto wireName = "jobs.Drain";
    using Reply = void;
    void serialize(auto& /*ar*/) {}
};
using Api = missive::Protocol<Drain, Rename, StartJob>;

struct Worker : missive::RpcEndpoint<Api> {
    static void receive(Drain /*drain*/) {}
    void receive(Rename rename) { name = std::move(rename.name); }
    Receipt receive(StartJob start) const {
        return {name + " runs job " + std::to_string(start.job) + " on " +
                    std::to_string(start.resources.cores) + " cores and " +
                    std::to_string(start.resources.gpus) + " gpus",
                3};
    }
    std::string name;
};

inline void call(const missive::RpcEndpointRef<Api>& worker) {
    const auto drained = worker.ask(Drain{}).result();
    std::cout << "drain: " << (drained ? "ok" : errcName(drained.error().code())) << '\n';
    worker.send(Rename{"ada"});
    const Receipt receipt = worker.askSync(StartJob{{4, 7}, 42});
    std::cout << receipt.text << ", queue " << receipt.queue << '\n';
}

} // namespace v2

// Prints its URI.
inline void serveVersion(const std::string& version) {
    const missive::RpcEnv env({.port = 0});
    std::cout << (version == "1" ? env.setupEndpoint<v1::Worker>("worker").uri()
                                 : env.setupEndpoint<v2::Worker>("worker").uri())
              << '\n'
              << std::flush;
    awaitEndOfInput();
}

inline void callVersion(const std::string& version, const std::string& uri) {
    const missive::RpcEnv env;
    version == "1" ? v1::call(env.setupEndpointRefByURI<v1::Api>(uri))
                   : v2::call(env.setupEndpointRefByURI<v2::Api>(uri));
}

} // namespace node
