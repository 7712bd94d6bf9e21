// Honest peers whose traffic together is more than an env may hold are slowed, and lose nothing.
#include <list>

#include "support/machine.hpp"

namespace crowds_test {
using namespace support;
using namespace support::simulated;

// The default settings, divided by 256.
const RpcEnvConfig scaled{.port = port,
                          .maxMessageBytes = 512 * kib,
                          .mailboxBytes = 64 * kib,
                          .maxBytesPerPeer = 2 * mib,
                          .maxBytesForAllPeers = 8 * mib};

struct Crowd {
    Crowd() {
        sink.onNote = [](Actor& /*actor*/, const Note& /*note*/) {};
    }

    // Each client sends that many notes of each size, and each size to an endpoint of its own.
    void checkNoneIsLost(std::size_t clients, const std::vector<std::size_t>& sizes, int notes) {
        const Machine& server = machines.emplace_back(sim, "server", config);
        for (const std::size_t size : sizes) {
            server.setUp(std::to_string(size), sink);
        }
        while (machines.size() <= clients) {
            const Machine& client =
                machines.emplace_back(sim, "client" + std::to_string(machines.size()), config);
            sim.setBandwidth(client, server, mib);
            client->spawn<Actor>().send(Do{[&, notes](Actor& /*actor*/) {
                for (const std::size_t size : sizes) {
                    sendNotes(client.refTo(server, std::to_string(size)), notes, size);
                }
            }});
        }
        const std::size_t all = clients * sizes.size() * static_cast<std::size_t>(notes);
        CHECK(sim.runUntil([&] { return sink.numbers.size() == all; }, 10min));
        CHECK(mentions(server.warnings.text(), "maxBytesForAllPeers"));
    }

    RpcEnvConfig config = scaled;
    SharedScript sink;
    Simulator sim;
    std::list<Machine> machines;
};

TEST_CASE_FIXTURE(Crowd, "large messages get through, though their parts are interleaved") {
    checkNoneIsLost(30, {500 * kib, 75 * kib, 475 * kib}, 2);
}

TEST_CASE_FIXTURE(Crowd, "large messages get through if only maxMessageBytes is raised") {
    config.maxMessageBytes = 2 * mib;
    checkNoneIsLost(8, {2000 * kib, 1999 * kib}, 1);
}

TEST_CASE_FIXTURE(Crowd, "peers may wait their turn for longer than sendTimeout") {
    config.sendTimeout = 10s;
    sink.timePerNote = 1s;
    checkNoneIsLost(40, {200 * kib}, 2);
}

TEST_CASE_FIXTURE(Crowd, "a peer that stops in the middle of a message keeps no others waiting") {
    config.sendTimeout = 20s;
    sim.after(200ms, [&] {
        for (auto each = std::next(machines.begin()); each->host() != "client4"; ++each) {
            sim.setBandwidth(*each, machines.front(), 10);
        }
    });
    const Machine& server = machines.emplace_back(sim, "server", config);
    server.setUp("sink", sink);
    while (machines.size() <= 40) {
        const Machine& client =
            machines.emplace_back(sim, "client" + std::to_string(machines.size()), config);
        sim.setBandwidth(client, server, mib);
        sendNotes(client.refTo(server, "sink"), 1, 500 * kib);
    }
    CHECK(sim.runUntil([&] { return sink.numbers.size() >= 37; }, 1min));
}

TEST_CASE_FIXTURE(Crowd, "envs that are full of replies for each other still read them") {
    while (machines.size() < 6) {
        const Machine& member =
            machines.emplace_back(sim, "member" + std::to_string(machines.size()), config);
        for (const char* name : {"a", "b", "c", "d"}) {
            member.setUp(name, sink);
        }
    }
    std::vector<Future<std::string>> asks;
    for (const Machine& from : machines) {
        for (const Machine& to : machines) {
            for (const char* name : {"a", "b", "c", "d"}) {
                asks.push_back(from.refTo(to, name).ask(Echo{.padding = 400 * kib}));
            }
        }
    }
    for (const Future<std::string>& ask : asks) {
        const Result<std::string> reply = ask.result();
        CHECK((reply || reply.error().code() == Errc::Overloaded));
    }
    CHECK(sim.now() < 10s);
}

TEST_CASE_FIXTURE(Crowd, "an idle client with many refs is served while others fill the env") {
    sink.timePerNote = 10min;
    const Machine& server = machines.emplace_back(sim, "server", config);
    server.setUp("stuck", sink);
    const Machine& modest = machines.emplace_back(sim, "modest", config);
    std::vector<ServiceRef> refs;
    while (refs.size() < 150) {
        server->setupEndpoint<Actor>(std::to_string(refs.size()));
        refs.push_back(modest.refTo(server, std::to_string(refs.size())));
        REQUIRE(answers(refs.back()));
    }
    while (machines.size() < 16) {
        const Machine& client =
            machines.emplace_back(sim, "client" + std::to_string(machines.size()), config);
        sendNotes(client.refTo(server, "stuck"), 1, 475 * kib);
    }
    sim.advance(20s);
    REQUIRE(mentions(server.warnings.text(), "maxBytesForAllPeers"));
    CHECK(refs.front().ask(Echo{}, 100ms).result());
    CHECK(refs.front().ask(Echo{}, 100ms).result());
}

} // namespace crowds_test
