// What a sender makes of a peer's Debt frames.
#include <limits>
#include <string>

#include <doctest/doctest.h>

#include "support/wire/raw_peer.hpp"

namespace wire_test::debt {

TEST_CASE("debt keeps a channel full after its credit has come, until it is withdrawn") {
    Server server;
    RawPeer peer;
    const auto remote = server.env.lazyEndpointRef<CalcApi>(peer.listen(), "calc");
    remote.send(Note{"first"});
    peer.accept();
    peer.write(hello({.windowMessages = 1}) + frame(Welcome, u64(1)));
    REQUIRE(peer.read(magic.size()) == magic);
    const std::string sent = peer.next(Send);

    const std::string huge = u64(std::numeric_limits<std::uint64_t>::max());
    peer.write(frame(Debt, u32(99) + huge + huge) + frame(Debt, u32(1) + huge + huge) +
               frame(Credit, u32(1) + u64(1) + u64(sent.size()) + u64(1)));
    REQUIRE(peer.ping());

    // An ask does not wait for room, and debt does not keep it from being written.
    const auto sum = remote.ask(Add{1, 2});
    const std::string asked = peer.next(Ask);
    peer.write(frame(Reply, asked.substr(17, 8) + int64Of(3)) +
               frame(Credit, u32(1) + u64(1) + u64(asked.size()) + u64(0)));
    REQUIRE(peer.ping());
    CHECK(sum.get() == 3);
    CHECK_FALSE(remote.trySend(Note{"second"}));

    peer.write(frame(Debt, u32(1) + u64(0) + u64(0)));
    remote.send(Note{"second"});
    CHECK(peer.next(Send).ends_with("second"));
}

} // namespace wire_test::debt
