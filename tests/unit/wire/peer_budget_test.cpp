// EnvBudget and PeerBudget: who is read, which reply is kept, and how wide the windows are.
#include <cstdint>
#include <limits>

#include <doctest/doctest.h>

#include <missive/detail/wire/peer_budget.hpp>

#include "support/wire/frames.hpp"

namespace wire_test::peer_budget {

namespace wire = missive::detail;

// With the default bounds: 512 MiB for one, and 2 GiB for all.
struct Budgets {
    explicit Budgets(std::uint64_t others = 0) { env.replace(0, others); }

    wire::EnvBudget env{{}};
    wire::PeerBudget peer{env};
};

TEST_CASE("env budget: the window narrows as the env fills") {
    const struct {
        std::uint64_t total;
        std::uint64_t window;
    } rows[] = {{0, 256 * mib},   {256 * mib, 256 * mib}, {257 * mib, 128 * mib},
                {766 * mib, mib}, {768 * mib, 32 * kib},  {2047 * mib, 32 * kib}};
    for (const auto& row : rows) {
        CHECK(Budgets(row.total).env.window() == row.window);
    }
    CHECK_FALSE(Budgets(2048 * mib - 1).env.isExhausted());
    CHECK(Budgets(2048 * mib).env.isExhausted());
}

TEST_CASE("env budget: whatever the settings, the largest request fits beside the largest reply") {
    for (const std::size_t setting : {std::size_t{0}, std::numeric_limits<std::size_t>::max()}) {
        wire::EnvBudget env(
            {.maxMessageBytes = mib, .maxBytesPerPeer = setting, .maxBytesForAllPeers = setting});
        wire::PeerBudget peer(env);
        peer.addRecord(wire::costOfNamed("endpoint"));
        peer.onRead({.unfinished = mib / 2, .missing = mib / 2});
        CHECK(peer.mayRead(mib / 2, false));
        peer.onRead({.arrived = {1, mib + wire::longestHeader}});
        CHECK(peer.mayKeepReply(mib + wire::longestHeader));
    }
}

TEST_CASE("peer budget: who is read") {
    const struct {
        std::uint64_t others;
        std::uint64_t held;
        std::uint64_t missing;
        bool owesReply;
        bool isRead;
    } rows[] = {
        {0, 512 * mib - 1, 0, false, true},         {0, 512 * mib, mib, true, false},
        {1022 * mib, mib, 0, false, true},          {1023 * mib, mib, 0, false, false},
        {2048 * mib, 64 * kib - 1, 0, false, true}, {2048 * mib, 64 * kib, mib, true, false},
        {1278 * mib, mib, 128 * mib, false, true},  {1279 * mib, mib, mib, false, false},
        {1533 * mib, mib, mib, true, true},         {1534 * mib, mib, mib, true, false},
    };
    for (const auto& row : rows) {
        CAPTURE(&row - rows);
        Budgets of(row.others);
        of.peer.addRecord(row.held);
        CHECK(of.peer.mayRead(row.missing, row.owesReply) == row.isRead);
    }
}

TEST_CASE("peer budget: replies that it has not read do not stop a peer that owes one") {
    Budgets of;
    of.peer.setAnswers(512 * mib);
    CHECK_FALSE(of.peer.mayRead(0, false));
    CHECK(of.peer.mayRead(0, true));
    of.peer.addRecord(512 * mib);
    CHECK_FALSE(of.peer.mayRead(0, true));
}

TEST_CASE("peer budget: an advance counts at once, and is used up by whatever arrives") {
    Budgets of(1244 * mib);
    of.peer.onRead({.unfinished = mib, .missing = 100 * mib});
    REQUIRE(of.peer.mayRead(100 * mib, false));
    CHECK(of.env.total() == 1345 * mib);

    of.peer.onRead({.unfinished = 51 * mib, .missing = 50 * mib});
    CHECK(of.env.total() == 1345 * mib);
    CHECK(of.peer.mayRead(50 * mib, false));

    of.peer.onRead({.arrived = {mib / 2, 0}, .unfinished = 51 * mib, .missing = 50 * mib});
    CHECK_FALSE(of.peer.mayRead(50 * mib, false));
}

TEST_CASE("peer budget: which reply is kept") {
    const struct {
        std::uint64_t others;
        std::uint64_t answers;
        std::uint64_t size;
        const char* limit;
    } rows[] = {
        {0, 511 * mib, mib, nullptr},
        {0, 511 * mib, mib + 1, "maxBytesPerPeer (536870912)"},
        {0, 512 * mib, 256, nullptr},
        {1535 * mib, 0, mib, nullptr},
        {2048 * mib, 0, 64 * kib, nullptr},
        {1536 * mib, 1, 64 * kib, "maxBytesForAllPeers (2147483648)"},
    };
    for (const auto& row : rows) {
        CAPTURE(&row - rows);
        Budgets of(row.others);
        of.peer.setAnswers(row.answers);
        CHECK(of.peer.mayKeepReply(row.size) == (row.limit == nullptr));
        CHECK((row.limit == nullptr || of.peer.whyFull(row.size).ends_with(row.limit)));
    }
}

TEST_CASE_FIXTURE(Budgets, "peer budget: a message may be handled before it is reported") {
    peer.onHandled({1, mib});
    CHECK(peer.held() == 0);
    peer.onRead({.arrived = {2, 2 * mib}});
    CHECK(peer.held() == wire::costOf({1, mib}));
}

TEST_CASE_FIXTURE(Budgets, "peer budget: buffers count for the env, but do not stop their peer") {
    peer.onRead({.bufferSize = 128 * kib});
    peer.setWriteBuffers(mib);
    CHECK(env.total() == 128 * kib + mib);
    CHECK(peer.held() == 0);
}

TEST_CASE_FIXTURE(Budgets,
                  "peer budget: however little a peer leaves, it counts until it is handled") {
    peer.onRead({.arrived = {1, 10}, .unfinished = mib, .bufferSize = mib});
    peer.setAnswers(mib);
    peer.onDeparted();
    CHECK((env.total() > 10 && env.total() < 4 * kib));
    peer.onHandled({1, 10});
    CHECK(env.total() == 0);
}

} // namespace wire_test::peer_budget
