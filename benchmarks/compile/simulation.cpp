// Timed as it compiles: a test of a client and server in the simulator.
#include <missive/testing.hpp>

#include "calc.hpp"

int main() {
    missive::Simulator simulator;
    const missive::SimNode server(simulator, "server", {.port = 7077});
    server->setupEndpoint<Calc>("calc");

    const missive::SimNode client(simulator, "client");
    const auto calc = client->setupEndpointRef<CalcApi>(server->address(), "calc");
    simulator.partition(client, server);
    const auto sum = calc.ask(Add{1, 2});
    simulator.advance(std::chrono::seconds(1));
    simulator.heal(client, server);
    return sum.get() == 3 ? 0 : 1;
}
