// Whatever a peer writes, or leaves unread, it harms only itself, and the env says what it did.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include "support/heap.hpp"
#include "support/wire/raw_peer.hpp"

namespace wire_test::hostile_peer {

using missive::Errc;

struct Witness : missive::RpcEndpoint<missive::Protocol<Add>> {
    explicit Witness(Journal& journal) : events(journal) {}

    static std::int64_t receive(Add /*add*/) { return 0; }
    void onNetworkError(const missive::RpcError& error, const missive::Peer& /*peer*/) {
        events.add(error.what());
    }
    void onDisconnected(const missive::Peer& /*peer*/) { events.add("disconnected"); }

    Journal& events;
};

// A server with a hostile peer, and an honest one that must still be served at the end.
struct Siege {
    explicit Siege(missive::RpcEnvConfig config = {}) : server(std::move(config)) {
        server.env.spawn<Witness>(events);
        honest.join(address, {.id = 0x600d});
        honest.write(openFrame(1, "calc"));
        hostile.dial(address);
    }
    Siege(const Siege&) = delete;
    Siege& operator=(const Siege&) = delete;
    ~Siege() { CHECK(servesHonestPeer()); }

    bool servesHonestPeer() {
        honest.write(askAdd(1, 1, 20, 22));
        return honest.next(Reply) == frame(Reply, u64(1) + int64Of(42));
    }

    void expectDropped(const std::string& cause) {
        CHECK(mentions(server.log.await(cause), "dropped the connection with 127.0.0.1:"));
        hostile.awaitClose();
    }

    Journal events;
    Server server;
    missive::RpcAddress address = server.env.address();
    RawPeer honest;
    RawPeer hostile;
};

struct Offence {
    std::string cause;
    std::string bytes;
};

TEST_CASE("a bad handshake is refused with its cause, told to the dialler and to the log") {
    const std::vector<Offence> offences{
        {"no missive env", "GET / HTTP/1.1\r\n\r\n"},
        {"no missive env", "missive\r"},
        {"speaks TLS", hex("16 03 01 02 00")},
        {"version 2 of the wire format", hello({.version = 2})},
        {"version 0 of the wire format", magic + frame(Hello, u16(0))},
        {"the serializer \"json\"", hello({.serializer = "json"})},
        {"the serializer \"a\\x0ab\"", hello({.serializer = "a\nb"})},
        {"is zero", hello({.id = 0})},
        {"is zero", hello({.windowMessages = 0})},
        {"is zero", hello({.windowBytes = 0})},
        {"invalid address", hello({.host = "no host"})},
        {"too short", magic + frame(Hello, u16(1) + u64(1))},
        {"too short", hello() + frame(Claim)},
        {"did not begin with Hello", magic + frame(Ping)},
        {"impossible size", magic + u32(4) + u8(Hello)},
        {"impossible size", magic + u32(4097) + u8(Hello)},
        {"impossible size", hello() + u32(256 * kib) + u8(Chunk)},
        {"out of turn", hello() + frame(Welcome, u64(1))},
        {"out of turn", hello() + openFrame(1, "calc")},
        {"out of turn", hello() + frame(Ping)},
    };
    for (const Offence& offence : offences) {
        INFO("offence ", &offence - offences.data(), ": ", offence.cause);
        Siege siege;
        siege.hostile.write(offence.bytes);
        CHECK(siege.hostile.read(magic.size()) == magic);
        CHECK(mentions(siege.hostile.next(Goodbye), offence.cause));
        siege.expectDropped(offence.cause);
    }
}

TEST_CASE("a violation drops that peer alone, and its cause reaches the log and onNetworkError") {
    const std::string calc = openFrame(1, "calc");
    const std::string stuck = openFrame(1, "stuck");
    const std::string large(64 * kib + 1, 'x');
    std::vector<Offence> offences{
        {"a frame has an impossible size", u32(0) + u8(Ping)},
        {"a frame has an impossible size", u32(64 * kib + 1) + u8(Send)},
        {"a frame has an impossible size", std::string(64, '\xff')},
        {"unexpected kind", frame(Window + 1)},
        {"unexpected kind", frame(255)},
        {"out of turn", frame(0)},
        {"out of turn", hello().substr(magic.size())},
        {"out of turn", frame(Claim, u64(2))},
        {"out of turn", frame(Welcome, u64(2))},
        {"empty or too long", openFrame(1, "")},
        {"empty or too long", openFrame(1, std::string(1025, 'n'))},
        {"empty or too long", calc + watchFrame(1, 1, "")},
        {"empty or too long", frame(Probe, u64(1) + u64(1) + u32(1))},
        {"opened a channel twice", calc + stuck},
        {"opened a channel twice", calc + openFrame(2, "calc")},
        {"not open", sendNote(1)},
        {"not open", frame(Close, u32(1))},
        {"not open", calc + frame(Close, u32(1)) + sendNote(1)},
        {"closed a channel that is in use", stuck + sendNote(1) + frame(Close, u32(1))},
        {"credit for no channel", frame(Credit, u32(1) + u64(1) + u64(1) + u64(1))},
        {"rejected what was not sent", frame(Reject, u32(1) + u64(1) + u8(0))},
        {"the id of a watch twice", calc + watchFrame(1, 1, "w") + watchFrame(1, 1, "w")},
        {"a chunk has an impossible size", calc + chunk(1, mib, "")},
        {"a chunk has an impossible size", calc + u32(13 + 260 * kib + 1) + u8(Chunk)},
        {"does not fit its frame", calc + chunk(1, 64 * kib, "x")},
        {"does not fit its frame", calc + chunk(1, 0, "x")},
        {"does not fit its frame", calc + chunk(1, mib, "x") + chunk(1, mib + 1, "x")},
        {"does not fit its frame", calc + chunk(1, large.size(), large + "x")},
        {"unexpected kind", calc + inChunks(1, frame(Chunk, large))},
    };
    for (const Kind kind : {Open, Close, Send, Ask, Watch, Notice, Credit, Reject, Reply, Failure,
                            Unwatch, Probe, Window}) {
        offences.push_back({"too short", frame(kind, u16(1))});
    }
    for (const Offence& offence : offences) {
        INFO("offence ", &offence - offences.data(), ": ", offence.cause);
        Siege siege;
        siege.hostile.greet();
        siege.hostile.write(offence.bytes);
        siege.expectDropped(offence.cause);
        siege.events.await(offence.cause);
        siege.events.await("disconnected");
    }
}

// A server that has dialled a hostile peer, and asked it something.
struct Ambush {
    explicit Ambush(missive::RpcEnvConfig config = {}) : server(std::move(config)) {
        hostile.accept();
    }

    // Returns the ask's id.
    std::string welcome(const Greeting& greeting = {}) {
        hostile.write(hello(greeting) + frame(Welcome, u64(1)));
        hostile.read(magic.size());
        return hostile.next(Ask).substr(17, 8);
    }

    void expectFailure(Errc code, const std::string& cause) const {
        support::checkFails(sum, code, {cause});
        CHECK(server.calc.askSync(Add{1, 2}) == 3);
    }

    Server server;
    RawPeer hostile;
    missive::RpcEndpointRef<CalcApi> remote =
        server.env.lazyEndpointRef<CalcApi>(hostile.listen(), "calc");
    missive::Future<std::int64_t> sum = remote.ask(Add{1, 2});
};

TEST_CASE("a dialler's ask says what was wrong with the handshake") {
    const std::vector<std::pair<Errc, Offence>> offences{
        {Errc::Unreachable, {"no missive env", "SSH-2.0-other\r\n"}},
        {Errc::InvalidConfig, {"version 2", hello({.version = 2})}},
        {Errc::InvalidConfig, {"\"json\"", hello({.serializer = "json"})}},
        {Errc::Unreachable, {"out of turn", hello() + frame(Claim, u64(1))}},
        {Errc::Unreachable, {"go\\x0aaway", hello() + frame(Goodbye, "go\naway")}},
    };
    for (const auto& [code, offence] : offences) {
        Ambush ambush;
        ambush.hostile.write(offence.bytes);
        ambush.expectFailure(code, offence.cause);
    }
}

TEST_CASE("credit or a rejection for more than was sent fails the pending asks") {
    const std::vector<Offence> offences{
        {"more than was sent", frame(Credit, u32(1) + u64(2) + u64(48) + u64(0))},
        {"more than was sent", frame(Credit, u32(1) + u64(1) + u64(49) + u64(0))},
        {"more than was sent", frame(Credit, u32(1) + u64(1) + u64(48) + u64(1))},
        {"rejected what was not sent", frame(Reject, u32(1) + u64(1) + u8(0))},
    };
    for (const Offence& offence : offences) {
        Ambush ambush;
        ambush.welcome();
        ambush.hostile.write(offence.bytes);
        ambush.expectFailure(Errc::ConnectionLost, offence.cause);
    }
}

TEST_CASE_FIXTURE(Ambush, "an answer to an ask that still waits for credit is a violation") {
    const std::string id = welcome({.windowMessages = 1});
    const auto waiting = remote.ask(Add{3, 4});
    hostile.write(frame(Reply, u64(numberIn(id) + 1) + int64Of(0)));
    expectFailure(Errc::ConnectionLost, "not sent yet");
    CHECK_FALSE(waiting.result().error().mayHaveRun());
}

TEST_CASE("a reply over the limit is a violation") {
    Ambush ambush({.maxMessageBytes = kib});
    ambush.hostile.write(frame(Reply, ambush.welcome() + std::string(kib + 1, 'x')));
    ambush.expectFailure(Errc::ConnectionLost, "broke the protocol");
    ambush.server.log.await("too large");
}

TEST_CASE_FIXTURE(Ambush, "a reply to a watch is a violation") {
    struct Watcher : Witness {
        Watcher(Journal& journal, missive::RpcEndpointRef<CalcApi> ref)
            : Witness(journal), watched(std::move(ref)) {}
        void onStart() {
            watch(watched, [this](const missive::RpcError& why) { events.add(why.what()); });
        }
        missive::RpcEndpointRef<CalcApi> watched;
    };
    welcome();
    server.env.spawn<Watcher>(server.log, remote);
    hostile.write(frame(Reply, hostile.next(Watch).substr(17, 8)));
    expectFailure(Errc::ConnectionLost, "to a watch");
    server.log.await("lost missive://calc@");
}

TEST_CASE_FIXTURE(Ambush, "answers to unknown ids are ignored, and an unknown code still fails") {
    const std::string id = welcome();
    hostile.write(frame(Reply, u64(0) + int64Of(0)) + frame(Reply, u64(~0ULL)) +
                  frame(Unwatch, id) + frame(Failure, id + u8(200) + u8(0) + "from the future") +
                  frame(Reply, id + int64Of(3)));
    expectFailure(Errc::HandlerFailed, "from the future");
    CHECK(hostile.ping());
}

TEST_CASE_FIXTURE(Siege, "a payload that claims a huge string fails alone, and allocates nothing") {
    const std::string claim = stringOf("four").replace(1, 4, u32(64 * mib));
    hostile.greet();
    largestNote = 0;
    hostile.write(openFrame(1, "calc") + askAdd(1, 1, 1, 2));
    CHECK(hostile.next(Reply) == frame(Reply, u64(1) + int64Of(3)));
    for (const std::string& payload : {claim, structOf(claim)}) {
        hostile.write(sendFrame(1, Note::wireName, payload));
        CHECK(hostile.next(Reject).at(17) == static_cast<char>(Errc::BadMessage));
    }
    hostile.write(askAdd(1, 2, 3, 4));
    CHECK(hostile.next(Reply) == frame(Reply, u64(2) + int64Of(7)));

    CHECK(largestNote.load() < kib);
    support::checkMentions(server.log.await("cannot be decoded"),
                           {"00000000000000a1", "\"calc\"", "calc.Note"});
}

TEST_CASE("a window admits whole messages until it is spent, and no more") {
    // A Note of 73 letters is a frame of 100 bytes.
    const std::string note = sendNote(1, std::string(73, 'x'));
    const std::string window = openFrame(1, "stuck") + note + note + note;
    for (const missive::RpcEnvConfig& config : {missive::RpcEnvConfig{.mailboxCapacity = 3},
                                                missive::RpcEnvConfig{.mailboxBytes = 201}}) {
        Siege siege(config);
        siege.hostile.greet();
        siege.hostile.write(window);
        CHECK(siege.hostile.ping());
        siege.hostile.write(note);
        siege.expectDropped("without credit");
    }
}

TEST_CASE("a message over the limit is refused without being kept, and the connection lives") {
    Siege siege({.maxMessageBytes = 100 * kib});
    siege.hostile.greet();
    const std::string huge = inChunks(1, askFrame(1, Add::wireName, 7, std::string(8 * mib, 'x')));
    const std::string lastChunk = huge.substr(huge.size() - 13 - 25);
    siege.hostile.write(openFrame(1, "calc"));

    const HeapGrowth growth;
    siege.hostile.write(std::string_view(huge).substr(0, huge.size() - lastChunk.size()));
    CHECK(siege.hostile.ping());
    CHECK(growth.bytes() < mib);

    siege.hostile.write(lastChunk);
    const std::string failure = siege.hostile.next(Failure);
    CHECK(failure.substr(5, 9) == u64(7) + u8(static_cast<unsigned>(Errc::TooLarge)));
    CHECK(mentions(failure, "8388608 bytes, over the receiver's maxMessageBytes (102400)"));
}

TEST_CASE_FIXTURE(Siege, "half-finished frames cost what has arrived, until their peer leaves") {
    hostile.greet();
    const HeapGrowth growth;
    for (std::uint32_t channel = 1; channel <= 8; ++channel) {
        hostile.write(openFrame(channel, std::to_string(channel)) +
                      chunk(channel, 128 * mib, std::string(kib, 'x')));
    }
    CHECK(hostile.ping());
    CHECK(growth.bytes() < mib);

    SUBCASE("it hangs up") {
        hostile.close();
    }
    SUBCASE("it begins one too many") {
        hostile.write(chunk(0, 128 * mib, "x"));
        expectDropped("too many frames in chunks");
    }
    events.await("disconnected");
}

TEST_CASE("channels and watches, which need no credit, end at maxChannels") {
    const std::string calc = openFrame(1, "calc");
    const std::string nobody = openFrame(1, "nobody");
    for (const auto& [allowed, excess] : std::vector<std::pair<std::string, std::string>>{
             {calc + openFrame(2, "b"), openFrame(3, "c")},
             {calc + watchFrame(1, 1, "w") + watchFrame(1, 2, "w"), watchFrame(1, 3, "w")},
             {nobody + watchFrame(1, 1, "a") + watchFrame(1, 2, "b"), watchFrame(1, 3, "c")}}) {
        Siege siege({.maxChannels = 2});
        siege.hostile.greet();
        siege.hostile.write(allowed);
        CHECK(siege.hostile.ping());
        siege.hostile.write(excess);
        siege.expectDropped("maxChannels (2)");
    }
}

TEST_CASE_FIXTURE(Siege, "the header of a chunk buys no more than that chunk") {
    constexpr std::size_t peers = 16;
    std::deque<RawPeer> crowd(peers);
    const HeapGrowth growth;
    std::uint64_t id = 0;
    for (RawPeer& peer : crowd) {
        peer.join(address, {.id = ++id});
        // One write is one read, so the Pong shows that the header has been seen.
        peer.write(openFrame(1, "calc") + frame(Ping) + u32(13 + 260 * kib) + u8(Chunk) + u32(1) +
                   u32(128 * mib));
        CHECK_FALSE(peer.next(Pong).empty());
    }
    CHECK(growth.bytes() < peers * 512 * kib);
}

TEST_CASE("a peer that does not read its replies has its requests paused, until it does") {
    constexpr std::size_t asks = 64;
    Siege siege({.sendTimeout = std::chrono::milliseconds(10), .mailboxBytes = mib});
    siege.hostile.greet();
    std::string requests = openFrame(1, "calc");
    for (std::size_t id = 1; id <= asks; ++id) {
        requests += askFill(1, id, mib);
    }
    const HeapGrowth growth;
    // The log shows when the last frame has been read, and the next ask queues behind them all.
    siege.hostile.write(requests + sendFrame(1, Note::wireName, "?"));
    siege.server.log.await("cannot be decoded");
    CHECK(siege.servesHonestPeer());
    CHECK(growth.bytes() < 16 * mib);

    SUBCASE("it reads after all") {
        for (std::size_t left = asks * (13 + 5 + mib); left > 0;) {
            const std::string part = siege.hostile.next(Chunk);
            REQUIRE_FALSE(part.empty());
            left -= part.size() - 13;
        }
    }
    SUBCASE("the endpoint stops first") {
        siege.honest.write(watchFrame(1, 2, "w"));
        CHECK(siege.honest.ping());
        siege.server.env.stop(siege.server.calc);
        CHECK_FALSE(siege.honest.next(Notice).empty());
        CHECK(growth.bytes() < 16 * mib);
        siege.server.env.setupEndpoint<Calc>("calc");
    }
}

TEST_CASE("a peer that never reads cannot go on sending") {
    Siege siege({.mailboxCapacity = 1024});
    siege.hostile.greet();
    siege.hostile.write(openFrame(1, "calc"));
    std::string unknown;
    for (int id = 0; id < 1024; ++id) {
        unknown += askFrame(1, "calc.Unknown", id, "");
    }
    // The failures for this many would fill the system's buffers several times over.
    for (int round = 0; round < 512 && siege.hostile.write(unknown); ++round) {
    }
    siege.server.log.await("broke the protocol");
    siege.events.await("disconnected");
}

TEST_CASE("a peer cannot raise the bound on what waits for it by claiming a huge window") {
    Ambush ambush({.mailboxBytes = mib});
    ambush.welcome({.windowMessages = 1ULL << 62U, .windowBytes = 1ULL << 62U});
    Note note;
    note.text.assign(60 * kib, 'x');
    std::size_t offered = 0;
    while (offered < 64 * mib && ambush.remote.trySend(note)) {
        offered += note.text.size();
    }
    CHECK(offered < 64 * mib);
}

TEST_CASE("a peer that sends frames without end does not keep the only worker from other work") {
    Siege siege({.threads = 1});
    siege.hostile.greet();
    const auto local = siege.server.env.spawn<Witness>(siege.events);
    std::string pongs;
    while (pongs.size() < 1024 * kib) {
        pongs += frame(Pong);
    }
    std::atomic<bool> isDone = false;
    std::thread flood([&] {
        for (int left = 2000; left > 0 && !isDone; --left) {
            siege.hostile.write(pongs);
        }
    });
    for (int round = 0; round < 20; ++round) {
        CHECK(local.ask(Add{}, std::chrono::seconds(5)).result());
    }
    isDone = true;
    flood.join();
}

} // namespace wire_test::hostile_peer
