// What the metrics export as a counter never falls.
#include "support/machine.hpp"

namespace counters_test {

using namespace support;
using namespace support::simulated;

std::uint64_t handledBy(const SimNode& node, std::string_view name) {
    const std::vector<EndpointMetrics> rows = node->metrics().endpoints;
    const auto row = std::ranges::find(rows, name, &EndpointMetrics::name);
    return row != rows.end() ? row->messagesHandled : 0;
}

TEST_CASE("the row of unnamed endpoints keeps the messages of those that have stopped") {
    Simulator sim;
    SharedScript script;
    const Machine node(sim, "node");
    const ServiceRef first = node.spawn(script);
    const ServiceRef second = node.spawn(script);
    sendNotes(first, 9);
    sendNotes(second, 1);
    for (const ServiceRef& ref : {second, first}) {
        node->stop(ref);
        sim.advance(1s);
        CHECK(handledBy(node, "") == 10);
    }
}

TEST_CASE("a name goes on from the count of its earlier bearers") {
    Simulator sim;
    SharedScript script;
    script.timePerNote = 1s;
    const Machine node(sim, "node");
    const ServiceRef first = node.setUp("worker", script);
    sendNotes(first, 5);
    node->stop(first);
    SUBCASE("that have stopped") {
        sim.advance(10s);
    }
    SUBCASE("that are still stopping") {}
    sendNotes(node.setUp("worker", script), 2);
    sim.advance(10s);
    CHECK(handledBy(node, "worker") == 7);
}

TEST_CASE("names that never return are forgotten, and one in use never is") {
    Simulator sim;
    SharedScript script;
    const Machine node(sim, "node");
    const auto useOnce = [&](const std::string& name) {
        const ServiceRef ref = node.setUp(name, script);
        ref.send(Note{});
        node->stop(ref);
        sim.advance(1ms);
    };
    useOnce("in use");
    node.setUp("in use", script);
    constexpr int names = 2100;
    for (int number = 0; number < names; ++number) {
        useOnce(std::to_string(number));
    }
    const std::string oldestKept = std::to_string(names - 1024);
    node.setUp("0", script);
    node.setUp(oldestKept, script);
    CHECK(handledBy(node, "0") == 0);
    CHECK(handledBy(node, oldestKept) == 1);
    CHECK(handledBy(node, "in use") == 1);
}

TEST_CASE("a peer's bytes include those of its earlier connections") {
    Simulator sim;
    const Machine server(sim, "server");
    const Machine client(sim, "client");
    const ServiceRef ref = client.refTo(server);
    ref.askSync(Echo{.text = std::string(10 * kib, 'x'), .number = 0});
    sim.breakConnections(client, server);
    sim.advance(1s);
    REQUIRE(answers(ref));
    REQUIRE(mentions(server.events, "-+"));
    for (const Machine* const node : {&server, &client}) {
        const PeerMetrics row = (*node)->metrics().peers.at(0);
        CHECK(row.connections == 1);
        CHECK(row.bytesSent > 10 * kib);
        CHECK(row.bytesReceived > 10 * kib);
    }
}

} // namespace counters_test
