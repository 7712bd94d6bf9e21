// Timed as it compiles: a whole client and server.
#include <missive/missive.hpp>

#include "calc.hpp"

int main() {
    missive::RpcEnv server({.name = "calc", .port = 0});
    server.setupEndpoint<Calc>("calc");

    missive::RpcEnv client;
    const auto calc = client.setupEndpointRef<CalcApi>(server.address(), "calc");
    calc.send(Note{"hi"});
    return calc.askSync(Add{1, 2}) == 3 ? 0 : 1;
}
