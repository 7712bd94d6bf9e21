// ConnectionMachine and Hello: the handshake, heartbeats, goodbyes, and frames out of turn.
#include <chrono>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <doctest/doctest.h>

#include <missive/detail/wire/connection_machine.hpp>

#include "story.hpp"

namespace wire_test::connection_machine {

namespace wire = missive::detail;
using namespace std::chrono_literals;
using Step = wire::ConnectionMachine::Step;

enum class Side : std::uint8_t { Dialler, Acceptor };
enum class At : std::uint8_t { Opened, Greeted, Up };

std::string helloFrame(const Greeting& says = {}, const std::string& after = "") {
    return frame(Hello, hello(says).substr(magic.size() + 5) + after);
}

struct Talking {
    Talking(Side side, At at) : machine(side == Side::Dialler) {
        machine.onOpened();
        if (at >= At::Greeted) {
            hear(helloFrame());
        }
        if (at == At::Up) {
            machine.establish();
        }
    }

    Step hear(std::string_view bytes) {
        wire::Fields fields(std::as_bytes(std::span(bytes)), bytes.size());
        return machine.onFrame(fields, "cereal");
    }
    Step beat() { return machine.onBeat(1s, 3s); }

    wire::ConnectionMachine machine;
};

TEST_CASE("connection machine: the dialler greets first, and the acceptor at the first byte") {
    wire::ConnectionMachine dialler(true);
    CHECK(dialler.onOpened() == Step::SayHello);
    CHECK(dialler.onBytes() == Step::Nothing);
    wire::ConnectionMachine acceptor(false);
    CHECK(acceptor.onOpened() == Step::Nothing);
    CHECK(acceptor.onBytes() == Step::SayHello);
    CHECK(acceptor.onBytes() == Step::Nothing);
}

TEST_CASE("connection machine: each frame in its turn has one step") {
    const struct {
        Side side;
        At at;
        std::string heard;
        Step step;
        std::uint64_t ordinal = 0;
    } rows[] = {
        {Side::Dialler, At::Opened, helloFrame(), Step::Greeted},
        {Side::Acceptor, At::Opened, helloFrame(), Step::Nothing},
        {Side::Dialler, At::Greeted, frame(Welcome, u64(7)), Step::Welcomed, 7},
        {Side::Acceptor, At::Greeted, frame(Claim, u64(8)), Step::Claimed, 8},
        {Side::Dialler, At::Greeted, frame(Goodbye, "full"), Step::Refused},
        {Side::Dialler, At::Up, frame(Goodbye), Step::PeerLeft},
        {Side::Acceptor, At::Up, frame(Goodbye), Step::PeerLeft},
        {Side::Acceptor, At::Up, frame(Ping), Step::SayPong},
        {Side::Acceptor, At::Up, frame(Pong), Step::Nothing},
        {Side::Acceptor, At::Up, openFrame(1, "a"), Step::Deliver},
        {Side::Dialler, At::Up, frame(Debt), Step::Deliver},
    };
    for (const auto& row : rows) {
        CAPTURE(&row - rows);
        Talking with(row.side, row.at);
        CHECK(with.hear(row.heard) == row.step);
        CHECK(with.machine.peersOrdinal() == row.ordinal);
        CHECK(with.machine.theirs().peer.id == 0xa1);
    }
}

TEST_CASE("connection machine: any other frame is refused, with the reason") {
    const struct {
        Side side;
        At at;
        std::string heard;
        const char* complaint;
    } rows[] = {
        {Side::Acceptor, At::Opened, frame(Claim, u64(1)), "did not begin with Hello"},
        {Side::Acceptor, At::Opened, frame(Hello, u16(1)), "too short"},
        {Side::Acceptor, At::Opened, helloFrame({.version = 2}), "speaks version 2"},
        {Side::Acceptor, At::Opened, helloFrame({.id = 0}), "is zero"},
        {Side::Acceptor, At::Opened, helloFrame({.windowMessages = 0}), "is zero"},
        {Side::Acceptor, At::Opened, helloFrame({.windowBytes = 0}), "is zero"},
        {Side::Dialler, At::Opened, helloFrame({.serializer = "json"}), "serializer \"json\""},
        {Side::Acceptor, At::Greeted, helloFrame(), "out of turn"},
        {Side::Acceptor, At::Greeted, frame(Welcome, u64(1)), "out of turn"},
        {Side::Dialler, At::Greeted, frame(Claim, u64(1)), "out of turn"},
        {Side::Acceptor, At::Greeted, frame(Ping), "out of turn"},
        {Side::Acceptor, At::Greeted, frame(Pong), "out of turn"},
        {Side::Acceptor, At::Greeted, openFrame(1, "a"), "out of turn"},
        {Side::Acceptor, At::Greeted, frame(Claim), "too short"},
        {Side::Acceptor, At::Up, frame(Claim, u64(2)), "out of turn"},
        {Side::Dialler, At::Up, frame(Welcome, u64(2)), "out of turn"},
        {Side::Dialler, At::Up, helloFrame(), "out of turn"},
        {Side::Dialler, At::Up, frame(0), "out of turn"},
    };
    for (const auto& row : rows) {
        CAPTURE(&row - rows);
        Talking with(row.side, row.at);
        CHECK_THROWS_WITH_AS(with.hear(row.heard), doctest::Contains(row.complaint),
                             missive::RpcError);
    }
}

TEST_CASE("connection machine: features follow a Hello's fields, and may be absent") {
    const struct {
        std::string after;
        std::uint64_t features;
    } rows[] = {{"", 0}, {u32(1), 0}, {u64(1), 1}, {u64(6) + u64(mib) + "more", 6}};
    for (const auto& row : rows) {
        for (const char* host : {"", "node1"}) {
            Talking with(Side::Acceptor, At::Opened);
            with.hear(helloFrame({.host = host}, row.after));
            CHECK(with.machine.theirs().features == row.features);
        }
    }
}

TEST_CASE("connection machine: only beats in a row without a byte count as silence") {
    Talking with(Side::Dialler, At::Up);
    CHECK(with.beat() == Step::SayPing);
    CHECK(with.beat() == Step::SayPing);
    with.machine.onBytes();
    for (int count = 0; count < 3; ++count) {
        CHECK(with.beat() == Step::SayPing);
    }
    CHECK(with.beat() == Step::PeerSilent);
}

TEST_CASE("connection machine: a handshake has no heartbeat, and a goodbye ends by silence") {
    Talking greeting(Side::Dialler, At::Greeted);
    Talking leaving(Side::Dialler, At::Up);
    leaving.machine.end();
    for (const Step step : {Step::Nothing, Step::Nothing, Step::PeerSilent}) {
        CHECK(greeting.beat() == Step::Nothing);
        CHECK(leaving.beat() == step);
    }
}

} // namespace wire_test::connection_machine
