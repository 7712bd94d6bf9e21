// BackPressure on a cell without an env, with a destination whose fill the test sets.
#include <algorithm>
#include <limits>
#include <vector>

#include <doctest/doctest.h>

#include <missive/detail/policies/back_pressure.hpp>

#include "support/bare_cell.hpp"

namespace back_pressure_policy_test {

using namespace support::bare;
using namespace std::chrono_literals;

struct Sink final : Destination {
    double fill() override { return level; }
    std::uint64_t progress() override { return handled; }
    HoldQueue& holds() override { return queue; }
    void awaitRoom(detail::Promise& promise) override { room = Ptr(&promise); }
    void probe(const Probe& /*probe*/) override { ++probes; }

    void empty() {
        level = 0;
        if (const Ptr<detail::Promise> awaited = std::move(room)) {
            awaited->succeed();
        }
    }

    double level = 1;
    std::uint64_t handled = 0;
    HoldQueue queue{*this};
    Ptr<detail::Promise> room;
    int probes = 0;
};

constexpr SourceId feeder = 10;
constexpr SourceId other = 20;

struct Relay : OneCell {
    Relay() {
        cell.attach(policy);
        cell.start();
        cell.advance();
    }
    Relay(const Relay&) = delete;
    Relay& operator=(const Relay&) = delete;
    ~Relay() {
        finish();
        sink->empty();
    }

    // Each of these messages adds an eighth to the sink. The mailbox's capacity is eight.
    void relay(const std::string& letters, SourceId source = feeder,
               Envelope::Kind kind = Envelope::Kind::Send) {
        const auto forward = [this, source] {
            sink->level += 1.0 / 8;
            policy->noteOverfull(source, *sink, currentContext.isReaction);
        };
        for (const char letter : letters) {
            cell.send({letter}, forward, source, kind);
        }
    }

    void react(const std::string& word, bool overfills) {
        const auto reaction = [=, this](Behaviour* /*object*/) {
            cell.log += word + " ";
            if (overfills) {
                policy->noteOverfull(feeder, *sink, true);
            }
        };
        cell.notify(makeTask(reaction, feeder, Envelope::Kind::Reaction));
    }

    std::string probe(SourceId sender, double fill, bool isPassedOn = false) {
        cell.notify(makeSignal([=, this] {
            policy->answer({sender, fill, Probe::fullBudget - (isPassedOn ? 1 : 0)});
        }));
        return cell.advance();
    }

    Ptr<Sink> sink = make<Sink>();
    Ptr<BackPressure> policy = make<BackPressure>(cell, 5s);
};

TEST_CASE_FIXTURE(Relay, "only the source that overfilled waits, in order, and counts as load") {
    relay("abc");
    cell.send("x", [] {}, other);
    CHECK(cell.advance() == "a x ");
    CHECK(cell.fill() == 2.0 / 8);
    sink->empty();
    relay("d");
    CHECK(cell.advance() == "b c d ");
    CHECK(cell.status().isIdle);
}

TEST_CASE_FIXTURE(Relay, "a stuck destination gets one message a second, and is probed each time") {
    relay("abcd");
    CHECK(cell.advance(999ms) == "a ");
    const int probesForEachHold = sink->probes;
    CHECK(probesForEachHold == 9); // after 1 ms, and then at twice the interval each time
    CHECK(cell.advance(1ms) == "b ");
    CHECK(cell.advance(2s) == "c d ");
    CHECK(sink->probes >= 3 * probesForEachHold);
}

TEST_CASE_FIXTURE(Relay, "holds that expire in a crowd take turns, oldest first") {
    std::vector<Ptr<HoldQueue::Entry>> crowd(12'000);
    for (Ptr<HoldQueue::Entry>& entry : crowd) {
        entry = make<HoldQueue::Entry>(cell, env->time + 1s);
        sink->queue.add(*entry, feeder);
    }
    const auto hasEnded = [](const Ptr<HoldQueue::Entry>& entry) { return entry->isSettled(); };
    cell.advance(1999ms);
    CHECK(std::ranges::count_if(crowd, hasEnded) == 5120);
    CHECK(std::ranges::is_partitioned(crowd, hasEnded));
    cell.advance(1500ms);
    CHECK(std::ranges::all_of(crowd, hasEnded));
}

TEST_CASE_FIXTURE(Relay, "reactions go on until one overfills, and then go before new messages") {
    relay("ab");
    react("harmless", false);
    react("first", true);
    react("second", false);
    CHECK(cell.advance() == "a harmless first ");
    sink->empty();
    CHECK(cell.advance() == "second b ");
}

TEST_CASE_FIXTURE(Relay, "pressure moves the largest lane, until the destination is the fuller") {
    relay("abcdefghijkl");
    relay("xy", other);
    CHECK(cell.advance() == "a x ");
    REQUIRE(sink->level == 1.25);
    CHECK(probe(other, 1.125) == "");
    CHECK(probe(other, cell.fill()) == "b c ");
    CHECK(cell.fill() == 1.25);
}

TEST_CASE_FIXTURE(Relay, "a loan moves the lane of the ask, and what passes stays load") {
    relay("abcdefg");
    relay("x", other);
    relay("y", other, Envelope::Kind::Ask);
    CHECK(cell.advance() == "a x ");
    CHECK(probe(other, 1.125, true) == "");
    CHECK(probe(other, 1.25, true) == "y ");
    CHECK(cell.fill() == 7.0 / 8);
    sink->empty();
    CHECK(cell.advance() == "b c d e f g ");
    CHECK(cell.fill() == 0);
}

TEST_CASE_FIXTURE(Relay, "debt outlasts a second while the destination moves") {
    relay("ab");
    cell.advance();
    CHECK(probe(feeder, 2, true) == "b ");
    ++sink->handled;
    cell.advance(1500ms);
    CHECK(cell.fill() == 1.0 / 8);
    cell.advance(1s);
    CHECK(cell.fill() == 0);
}

TEST_CASE_FIXTURE(Relay, "pressure pays off debt only until the destination is the fuller") {
    relay("abcdefghi");
    cell.advance();
    CHECK(probe(feeder, 3, true) == "b c d e f g h i ");
    REQUIRE(cell.fill() == 1);
    sink->level = 1;
    probe(other, 1);
    CHECK(cell.fill() == 0.5);
}

TEST_CASE_FIXTURE(Relay, "markers whose senders have stopped waiting do not pile up") {
    EnvelopeList kept;
    const auto waiting = make<detail::Promise>(cell, Purpose::Room);
    for (int second = 0; second < 3; ++second) {
        const auto expired = make<detail::Promise>(cell, Purpose::Room);
        Marker::keep(*new Marker(*expired, other), kept);
        expired->succeed();
    }
    Marker::keep(*new Marker(*waiting, other), kept);
    kept.pop()->open(nullptr);
    CHECK(waiting->isSettled());
    CHECK(kept.empty());
}

TEST_CASE_FIXTURE(Relay, "a sender whose messages are handled need not wait for another's lane") {
    relay("abcdefghij");
    cell.advance();
    const auto roomForOther = make<detail::Promise>(cell, Purpose::Room);
    const auto roomForFeeder = make<detail::Promise>(cell, Purpose::Room);
    cell.notify(*new Marker(*roomForOther, other));
    cell.notify(*new Marker(*roomForFeeder, feeder));
    cell.advance();
    CHECK(roomForOther->isSettled());
    CHECK(!roomForFeeder->isSettled());
}

TEST_CASE_FIXTURE(Relay, "a stopping cell ignores its holds") {
    relay("abc");
    CHECK(cell.advance() == "a ");
    cell.stop();
    CHECK(cell.advance() == "b c stop finished ");
}

TEST_CASE_FIXTURE(Relay,
                  "a strict hold does not keep a suspended handler, and so others, waiting") {
    sink->level = std::numeric_limits<double>::infinity();
    react("overfilled", true);
    cell.send("suspended", [this] { cell.pause(); }, other);
    cell.send("bystander", [] {}, other);
    CHECK(cell.advance() == "overfilled suspended ");
    Envelope& resumption = makeSignal([this] { cell.resume(); });
    resumption.setSource(feeder);
    cell.notify(resumption);
    CHECK(cell.advance() == "bystander ");
}

TEST_CASE_FIXTURE(Relay, "a strict hold never expires, and at a stop its asks are refused") {
    sink->level = std::numeric_limits<double>::infinity();
    relay("ab", feeder, Envelope::Kind::Ask);
    cell.send("c", [] {}, feeder);
    CHECK(cell.advance(1min) == "a ");
    cell.stop();
    CHECK(cell.advance(4999ms) == "");
    CHECK(cell.advance(1ms) == "refused:b c stop finished ");
}

} // namespace back_pressure_policy_test
