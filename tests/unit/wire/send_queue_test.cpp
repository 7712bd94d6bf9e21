// SendQueue and StallDetector: what is written, in which order, and what waits for what.
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>

#include <doctest/doctest.h>

#include <missive/detail/wire/send_queue.hpp>
#include <missive/detail/wire/stall_detector.hpp>

#include "story.hpp"

namespace wire_test::send_queue {

namespace wire = missive::detail;

constexpr std::size_t sendSize = 17; // with no payload
constexpr wire::Load wide{1000, 1000 * mib};
const wire::EnvBudget roomy({});

struct Sending {
    explicit Sending(const wire::Load& window = wide, bool isOpen = true) : queue(window) {
        if (isOpen) {
            queue.open(window);
        }
    }

    wire::OutChannel& channel(const std::string& name) {
        wire::OutChannel& found = queue.attach(name);
        found.refs = 1;
        return found;
    }
    void send(const std::string& name, std::size_t size = sendSize) {
        missive::ByteBuffer bytes = bufferOf(sendFrame(0, "m", std::string(size - sendSize, 'x')));
        queue.push(channel(name), bytes, 0);
    }
    void ask(const std::string& name, std::uint64_t id, std::size_t payload = 0) {
        missive::ByteBuffer bytes = bufferOf(askFrame(0, "m", id, std::string(payload, 'x')));
        queue.push(channel(name), bytes, id);
    }
    void reply(wire::ChannelId askedOn, std::size_t size) {
        missive::ByteBuffer bytes = bufferOf(frame(Reply, u64(9) + std::string(size - 13, 'x')));
        queue.pushAnswer(bytes, askedOn);
    }
    void credit(wire::ChannelId id, std::uint64_t sends) {
        queue.reclaimIfIdle(queue.onCredit(id, {{sends, sends * sendSize}, sends}));
    }

    // One batch, taken in writes of an odd size.
    std::string writeBytes() {
        queue.refill(batch);
        REQUIRE(batch.assemble());
        std::string bytes;
        for (std::size_t count = 0; !batch.advance(count);) {
            const std::string_view part = missive::asText(batch.unwritten()[0]).substr(0, 50'001);
            bytes += part;
            count = part.size();
        }
        return bytes;
    }
    std::string write() { return storyOf(writeBytes()); }

    // Batches are separated by bars.
    std::string writeAll() {
        std::string story = write();
        while (queue.hasTurns()) {
            story += " | ";
            story += write();
        }
        return story;
    }

    wire::SendQueue queue;
    wire::Batch batch;
};

TEST_CASE("send queue: nothing is written before it opens, and then all in order") {
    Sending to(wide, false);
    to.send("a");
    to.ask("a", 7);
    to.send("b");
    CHECK_FALSE(to.queue.hasTurns());
    CHECK(to.queue.hasQueuedSends());
    CHECK(to.write().empty());
    to.queue.open(wide);
    to.send("a");
    CHECK(to.writeAll() == "Open 1 a, Open 2 b, Send 1, Ask 1 7, Send 1, Send 2");
    CHECK_FALSE(to.queue.hasQueuedSends());
}

TEST_CASE("send queue: the lower window counts, and any credit admits one whole frame") {
    const struct {
        wire::Load ours;
        wire::Load theirs;
        const char* written;
    } rows[] = {
        {{2, mib}, wide, "Open 1 a, Send 1, Send 1"},
        {wide, {2, mib}, "Open 1 a, Send 1, Send 1"},
        {wide, {9, 1}, "Open 1 a, Send 1"},
        {wide, {9, sendSize}, "Open 1 a, Send 1"},
        {wide, {9, sendSize + 1}, "Open 1 a, Send 1, Send 1"},
    };
    for (const auto& row : rows) {
        for (const bool opensFirst : {true, false}) {
            Sending to(row.ours, false);
            if (opensFirst) {
                to.queue.open(row.theirs);
            }
            for (int count = 0; count < 5; ++count) {
                to.send("a");
            }
            to.queue.open(row.theirs);
            CHECK(to.writeAll() == row.written);
            to.credit(1, 1);
            CHECK(to.writeAll() == "Send 1");
        }
    }
}

TEST_CASE("send queue: a channel without credit holds up no other") {
    Sending to({1, mib});
    to.send("a");
    to.send("a");
    to.send("b");
    CHECK(to.writeAll() == "Open 1 a, Send 1, Open 2 b, Send 2");
}

TEST_CASE("send queue: credit for more than was sent is a violation") {
    const struct {
        wire::ChannelId channel;
        wire::Credit credit;
        const char* complaint;
    } rows[] = {
        {2, {}, "for no channel"},
        {0, {}, "for no channel"},
        {1, {{2, sendSize}, 1}, "more than was sent"},
        {1, {{1, sendSize + 1}, 1}, "more than was sent"},
        {1, {{1, sendSize}, 2}, "more than was sent"},
    };
    for (const auto& row : rows) {
        Sending to({1, mib});
        to.send("a");
        to.send("a");
        CHECK_THROWS_WITH_AS(to.queue.onCredit(row.channel, row.credit),
                             doctest::Contains(row.complaint), missive::RpcError);
    }
}

TEST_CASE("send queue: the fill counts what is in flight, queued and owed as debt") {
    constexpr std::uint64_t huge = std::numeric_limits<std::uint64_t>::max();
    const struct {
        int sends;
        wire::Load debt;
        double leastFill;
        bool isFull;
        bool hasDrained;
    } rows[] = {
        {0, {}, 0, false, true},           {14, {}, 0.875, false, true},
        {15, {}, 0.9375, false, false},    {16, {}, 1, true, false},
        {24, {}, 1.5, true, false},        {4, {12, 0}, 1, true, false},
        {0, {0, 2 * kib}, 2, true, false}, {20, {huge, huge}, 1e17, true, false},
    };
    for (const auto& row : rows) {
        CAPTURE(row.leastFill);
        Sending to({16, kib});
        to.channel("a").setDebt(row.debt);
        for (int count = 0; count < row.sends; ++count) {
            to.send("a");
        }
        const double fill = to.queue.fill(to.channel("a"));
        CHECK((row.debt.messages == huge ? fill >= row.leastFill : fill == row.leastFill));
        CHECK(to.queue.isFull(to.channel("a")) == row.isFull);
        CHECK(to.queue.hasDrained(to.channel("a")) == row.hasDrained);
    }
}

TEST_CASE("send queue: debt stops no frame") {
    Sending to({2, mib});
    to.channel("a").setDebt({100, 100 * mib});
    to.send("a");
    to.send("a");
    CHECK(to.writeAll() == "Open 1 a, Send 1, Send 1");
}

TEST_CASE("send queue: among many channels, one is closed once it has no ref, load or debt") {
    Sending to;
    for (int count = 0; count < 64; ++count) {
        to.channel(std::to_string(count));
    }
    to.send("a");
    wire::OutChannel& channel = to.channel("a");
    to.queue.detach(channel);
    CHECK(to.write() == "Open 1 a, Send 1");
    channel.setDebt({0, 1});
    to.credit(1, 1);
    CHECK(to.write().empty());
    channel.setDebt({});
    to.queue.reclaimIfIdle(channel);
    CHECK(to.write() == "Close 1");
    to.send("a");
    CHECK(to.write() == "Open 2 a, Send 2");
}

TEST_CASE("send queue: an ask can be recalled until its first byte is taken") {
    Sending to({2, mib});
    to.ask("a", 1);
    to.ask("a", 2, 300 * kib);
    to.ask("a", 3);
    to.ask("a", 4);
    CHECK(to.queue.recall(1) == nullptr);
    CHECK(to.queue.isUnsent(2));
    CHECK(to.write() == "Open 1 a, Ask 1 1, Chunk 1");
    CHECK(to.queue.recall(2) == nullptr);
    CHECK(to.queue.recall(3) == &to.channel("a"));
    to.queue.onCredit(1, {{1, 25}, 0});
    CHECK(to.writeAll() == "Chunk 1 | Ask 1 4");
    CHECK(to.channel("a").queued.load.bytes == 0);
}

TEST_CASE("send queue: a frame goes in chunks only above 64 KiB, and they join up to it") {
    for (const std::size_t size : {64 * kib, 64 * kib + 1, 260 * kib, 260 * kib + 1, mib}) {
        Sending to;
        to.send("a", size);
        std::string written;
        do {
            written += to.writeBytes();
        } while (to.queue.hasTurns());
        const std::string whole = sendFrame(1, "m", std::string(size - sendSize, 'x'));
        const std::string expected = size <= 64 * kib ? whole : inChunks(1, whole, 260 * kib);
        CHECK_MESSAGE((written == openFrame(1, "a") + expected), size);
    }
}

TEST_CASE("send queue: other channels pass a large frame, and its own does not") {
    Sending to;
    to.send("a", 600 * kib);
    to.send("a");
    CHECK(to.write() == "Open 1 a, Chunk 1");
    to.send("b");
    to.send("c", 100 * kib);
    CHECK(to.writeAll() == "Open 2 b, Send 2, Chunk 1 | Open 3 c, Chunk 3 | Chunk 1 | Send 1");
}

TEST_CASE("send queue: a ninth large frame waits until one of eight has ended") {
    Sending to;
    std::string expected;
    for (int number = 1; number <= 9; ++number) {
        const std::string name = std::to_string(number);
        to.send(name, 300 * kib);
        expected +=
            number < 9 ? wire::join({"Open ", name, " ", name, ", Chunk ", name, " | "}) : "";
    }
    expected += "Chunk 1 | Open 9 9, Chunk 9";
    for (int number = 2; number <= 9; ++number) {
        expected += wire::join({" | Chunk ", number});
    }
    CHECK(to.writeAll() == expected);
}

TEST_CASE("send queue: large replies take turns by endpoint, and small ones pass them") {
    Sending to;
    to.reply(1, 600 * kib);
    to.reply(1, 100 * kib);
    to.reply(2, 100 * kib);
    CHECK(to.write() == "Chunk 0");
    to.reply(1, 100);
    CHECK(to.write() == "Reply 9, Chunk 4294967295");
    CHECK_FALSE(to.queue.hasLargeReplies(2));
    CHECK(to.queue.answers().notBegun == 100 * kib);
    CHECK(to.queue.answers().large == 700 * kib);
    CHECK(to.writeAll() == "Chunk 0 | Chunk 0 | Chunk 0");
    CHECK(to.queue.answers().large == 0);
}

TEST_CASE("send queue: the goodbye follows every backlog, and nothing follows it") {
    Sending to({1, mib});
    to.send("a");
    to.send("a");
    to.ask("a", 5);
    to.reply(1, 300 * kib);
    to.queue.drain();
    CHECK(to.writeAll() == "Open 1 a, Send 1, Chunk 0 | Chunk 0");
    to.credit(1, 1);
    CHECK(to.writeAll() == "Send 1");
    to.queue.recall(5);
    REQUIRE(to.queue.hasTurns());
    CHECK(to.writeAll() == "Goodbye");
    CHECK_FALSE(to.queue.isSpeaking());
    to.credit(1, 1);
    to.send("a");
    CHECK(to.writeAll().empty());
}

TEST_CASE("send queue: closing hands back what was unsent, and spares a batch under way") {
    Sending to({1, 10 * mib});
    to.send("a", mib);
    to.ask("a", 5);
    to.queue.refill(to.batch);
    to.reply(1, 100);
    {
        const wire::SendQueue rest = to.queue.close();
        CHECK(rest.isUnsent(5));
        CHECK(rest.channels().find(1)->inFlight.sends == 1);
    }
    REQUIRE(to.batch.assemble());
    CHECK(missive::asText(to.batch.unwritten().back()).ends_with("xxx"));
    REQUIRE(to.batch.advance(mib));
    CHECK(to.writeAll() == "Reply 9");
}

TEST_CASE("send queue: what moves to another queue follows that one's own, under new ids") {
    Sending dial(wide, false);
    dial.send("a");
    dial.ask("a", 1);
    dial.ask("b", 2);
    Sending kept(wide, false);
    kept.ask("a", 1);
    dial.queue.moveInto(kept.queue, [](std::uint64_t id) { return id + 10; });
    CHECK(dial.queue.isClosed());
    CHECK(kept.queue.hasQueuedSends());
    CHECK(kept.queue.recall(12) != nullptr);
    kept.queue.open(wide);
    kept.queue.drain();
    CHECK(kept.writeAll() == "Open 1 a, Ask 1 1, Send 1, Ask 1 11 | Goodbye");
}

TEST_CASE(
    "send queue: past the connection's window, only a channel with nothing in flight writes") {
    Sending to(wide, false);
    to.queue.open(wide, wire::costOf({3, 3 * sendSize}));
    for (const char* name : {"stuck", "stuck", "stuck", "stuck", "a", "a", "a"}) {
        to.send(name);
    }
    CHECK(to.writeAll() == "Open 1 stuck, Send 1, Send 1, Send 1, Open 2 a, Send 2");
    to.credit(2, 1);
    CHECK(to.writeAll() == "Send 2");

    SUBCASE("another channel's credit makes room, for those that have waited longest") {
        to.credit(1, 2);
        CHECK(to.writeAll() == "Send 1");
        to.credit(1, 1);
        CHECK(to.writeAll() == "Send 2");
    }
    SUBCASE("so does a wider window") {
        to.queue.resizeConnectionWindow(mib);
        CHECK(to.writeAll() == "Send 1, Send 2");
    }
    CHECK_FALSE(to.queue.hasQueuedSends());
}

TEST_CASE("send queue: no large frame begins while those in chunks fill the connection's window") {
    Sending to(wide, false);
    to.queue.open(wide, 300 * kib);
    to.reply(1, 300 * kib);
    to.reply(2, 300 * kib);
    CHECK(to.writeAll() == "Chunk 0 | Chunk 0 | Chunk 0 | Chunk 0");
}

TEST_CASE(
    "send queue: answers count until they are written, and notices until they are confirmed") {
    Sending to;
    to.reply(1, 100);
    to.reply(1, 300 * kib);
    for (const std::size_t left : {300 * kib, std::size_t{0}}) {
        const std::uint64_t before = to.queue.answers().total();
        to.write();
        CHECK(to.queue.answers().total() == before);
        to.queue.onWritten();
        CHECK(to.queue.answers().total() == left);
    }
    for (int count = 0; count < 2; ++count) {
        to.queue.countNotice(to.channel("w"));
        to.send("w");
    }
    to.write();
    to.credit(1, 1);
    CHECK(to.queue.channels().costOfNotices() == wire::costOfNamed("w"));
    to.credit(1, 1);
    CHECK(to.queue.channels().costOfNotices() == 0);
}

TEST_CASE("stall detector: the fuller the env, the fewer replies stall a peer") {
    wire::EnvBudget full({});
    full.held.replace(0, 1024 * mib);
    wire::StallDetector stall({});
    CHECK_FALSE(stall.onGrown({.ready = 32 * kib}, roomy));
    CHECK(stall.onGrown({.ready = 32 * kib}, full));
}

TEST_CASE("stall detector: large replies stall their own endpoint, and in the end every one") {
    const struct {
        int count;
        std::size_t size;
        bool stallsOwn;
        bool stallsOthers;
    } rows[] = {
        {15, 64 * kib, false, false}, {16, 64 * kib, true, true}, {1, mib - 1, false, false},
        {1, mib, true, false},        {4, mib, true, false},      {5, mib, true, true},
    };
    for (const auto& row : rows) {
        CAPTURE(row.count);
        Sending to;
        wire::StallDetector stall({.maxMessageBytes = 2 * mib, .mailboxBytes = mib});
        for (int count = 0; count < row.count; ++count) {
            to.reply(1, row.size);
            stall.onGrown(to.queue.answers(), roomy);
        }
        CHECK(stall.stalls(to.queue, 1) == row.stallsOwn);
        CHECK(stall.stalls(to.queue, 2) == row.stallsOthers);
        to.writeAll();
        CHECK(stall.onShrunk(to.queue.answers(), roomy));
        CHECK_FALSE(stall.stallsAny());
    }
}

TEST_CASE("stall detector: a stall lasts until less than half is left") {
    Sending to;
    wire::StallDetector stall({.mailboxBytes = mib});
    for (int count = 0; count < 8; ++count) {
        to.reply(1, 128 * kib);
    }
    REQUIRE(stall.onGrown(to.queue.answers(), roomy));
    int written = 0;
    for (; stall.stallsAny(); ++written) {
        to.write();
        stall.onShrunk(to.queue.answers(), roomy);
    }
    CHECK(written == 5);
}

} // namespace wire_test::send_queue
