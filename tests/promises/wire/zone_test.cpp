// The wire format spells an IPv6 zone in its own way, which every release must agree on.
#include "support/observed_env.hpp"

namespace zone_test {

using namespace missive;
using namespace support;

TEST_CASE("a ref travels with a bare sign before its zone, whatever the zone begins with") {
    const ObservedEnv env;
    for (const std::string host : {"fe80::1%eth0", "fe80::1%25", "fe80::1%251"}) {
        const ServiceRef ref = env.lazyEndpointRef<ServiceApi>({host, 1}, "a%"); // never dialled
        CHECK(encodeRef<CerealSerializer>(ref).ends_with(" missive://a%25@[" + host + "]:1"));

        const ObservedEnv server({.port = 0});
        const auto keeper = env.setupEndpointRefByURI<ServiceApi>(server.actor("keeper", {}).uri());
        keeper.askSync(Swap{ref});
        CHECK(keeper.askSync(Swap{}).address().host == host);
    }
}

} // namespace zone_test
