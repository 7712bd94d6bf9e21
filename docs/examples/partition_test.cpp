// A test of two machines, a partition and half a minute of waiting, which takes no time at all.
#include <chrono>
#include <iostream>

#include <missive/testing.hpp>

using namespace std::chrono_literals;

struct Increment {
    static constexpr auto wireName = "counter.Increment";
    using Reply = int;
    int by = 1;
};
using CounterApi = missive::Protocol<Increment>;

struct Counter : missive::RpcEndpoint<CounterApi> {
    int count = 0;
    int receive(Increment m) { return count += m.by; }
};

int main() {
    const auto quiet = [](missive::LogLevel, std::string_view) {};

    missive::Simulator sim({.keepsDiagram = true});
    missive::SimNode server(sim, "server", {.port = 7077, .onLog = quiet},
                            [](missive::SimEnv& env) { env.setupEndpoint<Counter>("counter"); });
    missive::SimNode client(sim, "client", {.onLog = quiet});

    const auto counter = client->lazyEndpointRef<CounterApi>(server->address(), "counter");
    std::cout << "count: " << counter.askSync(Increment{}) << '\n';

    sim.partition(client, server);
    const missive::Result<int> lost = counter.ask(Increment{}).result();
    std::cout << lost.error().code() << " after " << sim.now() / 1s << " s\n";

    server.restart();
    sim.heal(client, server);
    std::cout << "count: " << counter.askSync(Increment{}) << '\n';

    std::cout << sim.diagram();
}
