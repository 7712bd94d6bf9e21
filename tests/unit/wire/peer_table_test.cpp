// PeerTable: claims that cross or come late, routes, and the pauses between dials.
#include <chrono>
#include <cstdint>

#include <doctest/doctest.h>

#include <missive/detail/wire/peer_table.hpp>

namespace wire_test::peer_table {

using namespace std::chrono_literals;
using missive::Duration;
using missive::detail::noConnection;
using missive::detail::PeerTable;
using Loss = PeerTable::Loss;
using Verdict = PeerTable::Verdict;

constexpr std::uint64_t lower = 10;
constexpr std::uint64_t self = 20;
constexpr std::uint64_t higher = 30;

struct Peers {
    PeerTable table{self, 1s};
    missive::RpcAddress address{"host", 1};
    missive::RpcAddress alias{"alias", 1};
    missive::TimePoint now{1h};
};

TEST_CASE("peer table: a claim is judged by what the peer has already") {
    enum class Has : std::uint8_t { Nothing, OurClaim, OurDialUp, ItsDialUp };
    const struct {
        Has has;
        std::uint64_t peer;
        std::uint64_t ordinal; // the standing connection's is 5
        bool isFull;
        Verdict verdict;
        std::uint64_t winner;
    } rows[] = {
        {Has::Nothing, lower, 1, false, Verdict::Welcome, 2},
        {Has::Nothing, lower, 1, true, Verdict::Refuse, noConnection},
        {Has::OurClaim, lower, 1, true, Verdict::Absorb, 2},
        {Has::OurClaim, higher, 1, false, Verdict::Ignore, 1},
        {Has::OurDialUp, higher, 4, false, Verdict::Ignore, 1},
        {Has::OurDialUp, higher, 6, true, Verdict::Replace, 2},
        {Has::ItsDialUp, lower, 4, false, Verdict::Ignore, 1},
        {Has::ItsDialUp, lower, 6, false, Verdict::Replace, 2},
        {Has::Nothing, self, 1, false, Verdict::Welcome, noConnection},
    };
    for (const auto& row : rows) {
        CAPTURE(&row - rows);
        Peers peers;
        PeerTable& table = peers.table;
        const bool hasDialled = row.has == Has::OurClaim || row.has == Has::OurDialUp;
        if (hasDialled) {
            table.addDial(1, peers.address, 0, peers.now);
            REQUIRE(table.onHello(1, row.peer) == noConnection);
        }
        if (row.has == Has::OurDialUp) {
            table.onWelcome(1, row.peer, 5);
        } else if (row.has == Has::ItsDialUp) {
            table.onClaim(1, row.peer, 5, false);
        }
        const auto [verdict, rival] = table.onClaim(2, row.peer, row.ordinal, row.isFull);
        CHECK(verdict == row.verdict);
        CHECK(rival == (row.has == Has::Nothing ? noConnection : 1));
        CHECK(table.toPeer(row.peer) == row.winner);
        CHECK(table.toAddress(peers.address) == (hasDialled ? row.winner : noConnection));

        // The loser's end is no disconnect, and leaves the winner alone.
        const auto loser = row.winner == 2 ? 1U : 2U;
        CHECK_FALSE(table.remove(loser, row.peer, Loss::Closed, peers.now).disconnects);
        CHECK(table.toPeer(row.peer) == row.winner);
    }
}

TEST_CASE_FIXTURE(Peers, "peer table: a claim that lost to ours is judged again if ours fails") {
    table.onHello(1, higher);
    table.onClaim(2, higher, 1, false);
    table.onClaim(3, higher, 2, false);
    table.remove(2, higher, Loss::NeverUp, now);
    const PeerTable::Removed removed = table.remove(1, higher, Loss::NeverUp, now);
    CHECK_FALSE(removed.disconnects);
    REQUIRE(removed.claimsToJudge.size() == 1);
    CHECK(removed.claimsToJudge[0] == 3);
    CHECK(table.onClaim(3, higher, 2, false).verdict == Verdict::Welcome);
}

TEST_CASE_FIXTURE(Peers, "peer table: a stale claim is not revived when the connection ends") {
    table.onClaim(1, lower, 5, false);
    table.onClaim(2, lower, 4, false);
    const PeerTable::Removed removed = table.remove(1, lower, Loss::Closed, now);
    CHECK(removed.disconnects);
    CHECK(removed.claimsToJudge.empty());
}

TEST_CASE_FIXTURE(Peers, "peer table: a second name of a peer leads to its one connection") {
    table.addDial(1, address, 0, now);
    table.addDial(2, alias, 0, now);
    CHECK(table.onHello(1, lower) == noConnection);
    CHECK(table.onHello(2, lower) == 1);
    table.remove(2, lower, Loss::NeverUp, now);
    CHECK(table.toAddress(alias) == 1);
    table.onWelcome(1, lower, 1);
    table.remove(1, lower, Loss::Closed, now);
    CHECK(table.toAddress(alias) == noConnection);
    CHECK(table.toAddress(address) == noConnection);
}

TEST_CASE_FIXTURE(Peers, "peer table: the pause doubles up to its cap, and starts afresh later") {
    const auto failAndRedial = [&](std::uint64_t connection) {
        table.remove(connection, 0, Loss::NeverUp, now);
        const Duration pause = table.addDial(connection + 1, address, 0, now).pause;
        now += pause;
        return pause;
    };
    CHECK(table.addDial(1, address, 0, now).pause == 0s);
    std::uint64_t connection = 1;
    for (const Duration most : {10ms, 20ms, 40ms, 80ms, 160ms, 320ms, 640ms, 1000ms, 1000ms}) {
        const Duration pause = failAndRedial(connection++);
        CHECK((pause >= most / 2 && pause <= most));
    }
    now += 2s;
    CHECK(failAndRedial(connection) <= 10ms);
}

TEST_CASE("peer table: a peer is down after a failed dial or silence, until a handshake") {
    const struct {
        bool weDialled;
        Loss loss;
        std::uint64_t expected; // by the next dial
        bool isDown;
    } rows[] = {
        {true, Loss::NeverUp, 0, true},     {true, Loss::Silent, 0, true},
        {true, Loss::Closed, lower, false}, {false, Loss::Silent, lower, true},
        {false, Loss::Silent, 0, false},    {false, Loss::Closed, lower, false},
    };
    for (const auto& row : rows) {
        CAPTURE(&row - rows);
        Peers peers;
        auto& [table, address, alias, now] = peers;
        if (row.weDialled) {
            CHECK_FALSE(table.addDial(1, address, 0, now).isPeerDown);
        } else {
            table.onClaim(1, lower, 1, false);
        }
        table.remove(1, lower, row.loss, now);
        CHECK(table.addDial(2, address, row.expected, now).isPeerDown == row.isDown);

        table.onHello(2, lower);
        table.onWelcome(2, lower, 2);
        table.remove(2, lower, Loss::Closed, now);
        CHECK_FALSE(table.addDial(3, address, lower, now).isPeerDown);
    }
}

TEST_CASE_FIXTURE(Peers, "peer table: old failures are forgotten once there are many") {
    for (std::uint16_t port = 1; port <= 3000; ++port) {
        table.addDial(port, {"host", port}, 0, now += 1s);
        table.remove(port, 0, Loss::NeverUp, now);
    }
    CHECK_FALSE(table.addDial(3001, {"host", 1}, 0, now).isPeerDown);
    CHECK(table.addDial(3002, {"host", 3000}, 0, now).isPeerDown);
}

} // namespace wire_test::peer_table
