// Timed as it compiles: a whole client and server over TLS.
#include <missive/tls.hpp>

#include "calc.hpp"

int main() {
    using Env = missive::BasicRpcEnv<missive::CerealSerializer, missive::TlsTransport>;
    const missive::TlsTransport tls({.secret = "a secret of at least 32 characters"});

    const Env server({.name = "calc", .port = 0}, tls);
    server.setupEndpoint<Calc>("calc");

    const Env client({}, tls);
    const auto calc = client.setupEndpointRef<CalcApi>(server.address(), "calc");
    calc.send(Note{"hi"});
    return calc.askSync(Add{1, 2}) == 3 ? 0 : 1;
}
