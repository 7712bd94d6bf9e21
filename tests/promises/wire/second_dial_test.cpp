// A send may wait in a dial that turns out to lead to a peer that is connected already. What must
// follow that send does not overtake it on the older connection.
#include <string>

#include <doctest/doctest.h>

#include "support/wire/raw_peer.hpp"

namespace wire_test::second_dial {

struct SendWaitingInDial : Server {
    SendWaitingInDial() {
        const missive::RpcAddress address = dialled.listen();
        connected.join(env.address(), {.host = address.host, .port = address.port});
        env.lazyEndpointRef<CalcApi>(address, "watcher").send(Note{"done"});
        dialled.accept();
    }

    void expectSendBefore(Kind later) {
        dialled.write(hello());
        std::string found = connected.next();
        while (found.at(4) != Send && found.at(4) != static_cast<char>(later)) {
            found = connected.next();
        }
        REQUIRE(found.at(4) == Send);
        CHECK_FALSE(connected.next(later).empty());
    }

    RawPeer connected;
    RawPeer dialled;
};

TEST_CASE_FIXTURE(SendWaitingInDial, "a watch's notice follows a send that waits in a dial") {
    connected.write(openFrame(1, "calc") + watchFrame(1, 1, "watcher") + watchFrame(1, 2, "other"));
    REQUIRE(connected.ping());
    env.stop(calc);
    // Watches end oldest first, so the first has ended too.
    REQUIRE(connected.next(Notice).substr(17, 8) == u64(2));
    expectSendBefore(Notice);
}

TEST_CASE_FIXTURE(SendWaitingInDial, "a goodbye follows a send that waits in a dial") {
    env.shutdown();
    support::eventually([&] { return env.metrics().liveEndpoints == 0; });
    expectSendBefore(Goodbye);
}

} // namespace wire_test::second_dial
