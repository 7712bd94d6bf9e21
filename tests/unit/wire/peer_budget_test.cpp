// EnvBudget and PeerBudget: who is read, which reply is kept, and how wide the windows are.
#include <cstdint>
#include <limits>

#include <doctest/doctest.h>

#include <missive/detail/wire/peer_budget.hpp>

#include "support/wire/frames.hpp"

namespace wire_test::peer_budget {

namespace wire = missive::detail;
using Verdict = wire::PeerBudget::Verdict;

// With the default bounds: 512 MiB for one, and 2 GiB for all.
struct Budgets {
    explicit Budgets(std::uint64_t others = 0) { env.held.replace(0, others); }

    wire::EnvBudget env{{}};
    wire::PeerBudget peer{env};
};

TEST_CASE("env budget: the window narrows as the env fills") {
    const struct {
        std::uint64_t total;
        std::uint64_t window;
    } rows[] = {{0, 256 * mib},   {158 * mib, 256 * mib}, {161 * mib, 128 * mib},
                {669 * mib, mib}, {672 * mib, 32 * kib},  {2047 * mib, 32 * kib}};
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
        CHECK(peer.judge(mib / 2, false) <= Verdict::Finish);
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
        Verdict verdict;
    } rows[] = {
        {0, 512 * mib - 1, 0, false, Verdict::Read},
        {0, 512 * mib, mib, true, Verdict::AtFault},
        {894 * mib, mib, 0, false, Verdict::Read},
        {895 * mib, mib, 0, false, Verdict::Wait},
        {2048 * mib, 64 * kib - 1, 0, false, Verdict::Read},
        {2048 * mib, 64 * kib, mib, true, Verdict::Wait},
        {1406 * mib, mib, 128 * mib, false, Verdict::Finish},
        {1407 * mib, mib, mib, false, Verdict::Wait},
        {2046 * mib, mib, mib, true, Verdict::Finish},
        {2046 * mib, mib, 0, true, Verdict::Read},
    };
    for (const auto& row : rows) {
        CAPTURE(&row - rows);
        Budgets of(row.others);
        of.peer.addRecord(row.held);
        CHECK(of.peer.judge(row.missing, row.owesReply) == row.verdict);
    }
}

TEST_CASE("peer budget: replies that it has not read do not stop a peer that owes one") {
    Budgets of;
    of.peer.setAnswers(512 * mib);
    CHECK(of.peer.judge(0, false) == Verdict::AtFault);
    CHECK(of.peer.judge(0, true) == Verdict::Read);
    of.peer.addRecord(512 * mib);
    CHECK(of.peer.judge(0, true) == Verdict::AtFault);
}

TEST_CASE_FIXTURE(Budgets, "peer budget: only channels that it opens in a full env make it large") {
    peer.addRecord(mib);
    peer.onRead({});
    env.held.replace(0, 1500 * mib);
    peer.onRead({});
    CHECK(peer.judge(0, false) == Verdict::Read);
    peer.addRecord(64 * kib);
    peer.onRead({});
    CHECK(peer.judge(0, false) == Verdict::Wait);
}

TEST_CASE_FIXTURE(Budgets, "peer budget: a full window does not stop the large replies beside it") {
    peer.onRead({.arrived = {1, 256 * mib}, .unfinished = 300 * mib, .missing = 36 * mib});
    CHECK(peer.judge(36 * mib, false) == Verdict::AtFault);
    CHECK(peer.judge(36 * mib, true) == Verdict::Read);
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
        {1534 * mib, 0, mib, nullptr},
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
