#include <iostream>
#include <missive/missive.hpp>

struct Add {
    static constexpr auto wireName = "calc.Add";
    using Reply = std::int64_t;
    std::int64_t a = 0, b = 0;
};
using CalcApi = missive::Protocol<Add>;

struct Calc : missive::RpcEndpoint<CalcApi> {
    std::int64_t receive(Add m) { return m.a + m.b; }
};

int main() {
    missive::RpcEnv server({.name = "calc", .port = 0}); // 0: any free port
    server.setupEndpoint<Calc>("calc");

    missive::RpcEnv client; // as a rule, in another process
    auto calc = client.setupEndpointRef<CalcApi>(server.address(), "calc");
    std::cout << calc.askSync(Add{1, 2}) << '\n';
}
