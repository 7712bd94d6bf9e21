// A peer that ignores the connection's window, or fills the env with what needs no credit.
#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <string>

#include <doctest/doctest.h>

#include "support/heap.hpp"
#include "support/reports.hpp"
#include "support/wire/raw_peer.hpp"

namespace wire_test::bounds {

constexpr std::size_t perPeer = mib;

TEST_CASE("whatever a peer fills the env with, it is dropped at its bound") {
    const struct {
        const char* what;
        std::function<std::string(std::uint32_t)> frames;
    } floods[] = {
        {"channels", [](std::uint32_t n) { return openFrame(n, std::to_string(n)); }},
        {"watches", [](std::uint32_t n) { return watchFrame(1, n, "w"); }},
        {"notices", [](std::uint32_t n) { return watchFrame(2, n, std::to_string(n)); }},
        {"tiny messages", [](std::uint32_t /*n*/) { return sendNote(1) + sendNote(3); }},
        {"half frames",
         [](std::uint32_t n) { return chunk(n % 8, 256 * kib, std::string(20, 'x')); }},
    };
    for (const auto& flood : floods) {
        INFO(std::string(flood.what));
        Server server({.sendTimeout = std::chrono::milliseconds(30),
                       .mailboxCapacity = mib,
                       .maxMessageBytes = 256 * kib,
                       .maxBytesPerPeer = perPeer});
        server.env.setupEndpoint<Stuck>("stuck too");
        std::string bytes =
            openFrame(1, "stuck") + openFrame(2, "nobody") + openFrame(3, "stuck too");
        for (std::uint32_t number = 4; number < 70'000; ++number) {
            bytes += flood.frames(number);
        }
        RawPeer peer;
        peer.join(server.env.address());
        peer.write(bytes);
        CHECK(mentions(server.log.await("(sendTimeout)"), "maxBytesPerPeer (1048576)"));
        CHECK(support::acceptedBy("stuck", server.env.metrics()) < 4000);
    }
}

TEST_CASE("reading goes on where it was paused, with nothing lost") {
    constexpr std::uint64_t asks = 12'000;
    Server server({.maxMessageBytes = 256 * kib, .maxBytesPerPeer = perPeer});
    std::string bytes = openFrame(1, "calc");
    for (std::uint64_t id = 1; id <= asks; ++id) {
        bytes += askFill(1, id, 2 * kib);
    }
    RawPeer peer;
    peer.join(server.env.address());
    const auto written = std::async(std::launch::async, [&] { peer.write(bytes); });
    server.log.await("is not read");
    std::uint64_t answered = 0;
    for (std::string answer; answered < asks && !(answer = peer.next()).empty();) {
        if (answer[4] == Reply || answer[4] == Failure) {
            REQUIRE(answer.substr(5, 8) == u64(++answered));
        }
    }
    written.wait();
    CHECK(answered == asks);
}

TEST_CASE("channels take about as much memory as they count for") {
    Server server({.sendTimeout = std::chrono::milliseconds(100),
                   .maxMessageBytes = 256 * kib,
                   .maxBytesPerPeer = 2 * perPeer});
    std::string bytes;
    for (std::uint32_t number = 1; number < 5000; ++number) {
        bytes += openFrame(number, std::to_string(number));
    }
    RawPeer peer;
    peer.join(server.env.address());
    const HeapGrowth growth;
    peer.write(bytes);
    server.log.await("is not read");
    CHECK(growth.bytes() < 3 * perPeer);
}

TEST_CASE("a sender keeps to the window of its connection, as the Hello and later frames give it") {
    Server server;
    RawPeer peer;
    const auto remote = server.env.lazyEndpointRef<CalcApi>(peer.listen(), "calc");
    for (const char* text : {"first", "second"}) {
        remote.send(Note{text});
    }
    peer.accept();
    peer.write(hello({.extensions = u64(2) + u64(1)}) + frame(Welcome, u64(1)));
    REQUIRE(peer.read(magic.size()) == magic);
    CHECK(peer.next(Send).ends_with("first"));
    peer.write(frame(Ping));
    CHECK(peer.next() == frame(Pong));

    peer.write(frame(Window, u64(mib)));
    CHECK(peer.next(Send).ends_with("second"));
}

} // namespace wire_test::bounds
