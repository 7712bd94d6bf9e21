// Finding peers, and hearing of them: lookups, host names and network events.
#include "support/observed_env.hpp"

namespace peers_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

// A server that has gone, to come back at the same address.
RpcAddress vacantAddress() {
    return ObservedEnv({.port = 0}).address();
}

TEST_CASE("a malformed URI throws at once, in both forms of lookup") {
    const ObservedEnv env;
    for (const char* uri :
         {"", "missive://localhost:1", "http://a@localhost:1", "missive-client://a"}) {
        checkFails([&] { env.setupEndpointRefByURI<ServiceApi>(uri); }, Errc::InvalidAddress);
        checkFails([&] { env.asyncSetupEndpointRefByURI<ServiceApi>(uri); }, Errc::InvalidAddress);
    }
}

TEST_CASE("every name that can be set up can be looked up, by either scheme") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    for (const char* name : {"a b", "a@b:1/c?d#e", "100%", "line\nbreak", "\xff"}) {
        CHECK(client.setupEndpointRefByURI<ServiceApi>(server.actor(name, {}).uri()).name() ==
              name);
    }
    client.setupEndpointRefByURI<ServiceApi>("spark://endpoint-verifier@" +
                                             server.address().hostPort());
}

TEST_CASE("a lookup fails at once, unless it keeps trying for the peer and then the endpoint") {
    const RpcAddress address = vacantAddress();
    const ObservedEnv client({.maxReconnectDelay = 10ms});
    const auto lookUp = [&](const LookupOptions& options) {
        return client.asyncSetupEndpointRef<ServiceApi>(address, "service", options);
    };
    const Future<ServiceRef> patient = lookUp({.keepTrying = true});
    checkFails(lookUp({}), Errc::Unreachable, {"service", address.hostPort()});
    checkFails(lookUp({.timeout = 20ms, .keepTrying = true}), Errc::Timeout, {"lookupTimeout"});
    const ObservedEnv server({.port = address.port});
    server.awaitLine("connected");
    checkFails(lookUp({}), Errc::EndpointNotFound);
    server.actor("service", {});
    catchUp(patient.get());
}

TEST_CASE("a lookup that keeps trying ends with an abort, or with its env") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client({.shutdownTimeout = 1h});
    const auto lookUp = [&] {
        return client.asyncSetupEndpointRef<ServiceApi>(server.address(), "nobody",
                                                        {.keepTrying = true});
    };
    const Future<ServiceRef> aborted = lookUp();
    aborted.abort();
    checkFails(aborted, Errc::Aborted);
    const Future<ServiceRef> outlived = lookUp();
    client.finish();
    checkFails(outlived, Errc::EnvStopped);
    checkFails(lookUp(), Errc::EnvStopped);
}

TEST_CASE("an aborted lookup leaves no ask behind") {
    const ObservedEnv silent({.port = 0, .deferAccept = true});
    const ObservedEnv client;
    const auto lookup = client.asyncSetupEndpointRef<ServiceApi>(silent.address(), "service");
    CHECK(client.metrics().asksPending == 1);
    lookup.abort();
    checkFails(lookup, Errc::Aborted);
    CHECK(client.metrics().asksPending == 0);
}

#ifdef __linux__ // elsewhere only 127.0.0.1 may be loopback
TEST_CASE("a host name is resolved again at each attempt, so a ref follows it") {
    const ObservedEnv first({.bindAddress = "127.0.0.2", .port = 0});
    const ObservedEnv second({.bindAddress = "127.0.0.3", .port = first.address().port});
    first.actor("service", {});
    second.actor("service", {});
    const Diary records;
    const auto resolver = [=](const std::string& host) {
        if (records.entries().empty()) {
            throw std::runtime_error("no record of " + host);
        }
        return std::vector{records.entries().back()};
    };
    const ObservedEnv client({}, TcpTransport({.resolver = resolver}));
    const auto ref =
        client.lazyEndpointRef<ServiceApi>({"moving.invalid", first.address().port}, "service");
    checkFails(ref.ask(Ack{}), Errc::Unreachable, {"no record of moving.invalid"});

    records.add("127.0.0.2");
    catchUp(ref);
    CHECK(ref.peer() == first.peer());
    first.finish();
    client.awaitLine("disconnected");
    records.add("127.0.0.3");
    catchUp(ref);
    CHECK(ref.peer() == second.peer());
}
#endif

TEST_CASE("failed dials back off, but no further than maxReconnectDelay") {
    const auto noRecord = [](const std::string&) -> std::vector<std::string> { return {}; };
    const ObservedEnv client({.maxReconnectDelay = 4ms}, TcpTransport({.resolver = noRecord}));
    const auto ref = client.lazyEndpointRef<ServiceApi>({"nowhere.invalid", 1}, "service");
    const auto start = std::chrono::steady_clock::now();
    // Without a cap, this many doublings would take days.
    for (int attempt = 0; attempt < 30; ++attempt) {
        checkFails(ref.ask(Ack{}), Errc::Unreachable);
    }
    CHECK(std::chrono::steady_clock::now() - start >= 29 * 2ms);
}

// An endpoint that writes down its env's network events.
struct Witness {
    explicit Witness(const ObservedEnv& env)
        : actor(env.actor({.diary = diary,
                           .onNetwork = [diary = diary, peers = peers](const std::string& event,
                                                                       const Peer& peer) {
                               peers.add(peer);
                               diary.add(event);
                           }})) {}

    Diary diary;
    Journal<Peer> peers;
    ActorRef actor;
};

TEST_CASE("a peer connects and disconnects once, however it is spelled and whoever dials") {
    const ObservedEnv left({.port = 0});
    const ObservedEnv right({.port = 0});
    const std::array<Witness, 3> witnesses{Witness(left), Witness(left), Witness(right)};
    left.actor("service", {});
    right.actor("service", {});
    for (const char* host : {"127.0.0.1", "localhost"}) {
        catchUp(left.setupEndpointRef<ServiceApi>({host, right.address().port}, "service"));
        catchUp(right.setupEndpointRef<ServiceApi>({host, left.address().port}, "service"));
    }
    const Witness latecomer(left);
    right.finish();
    for (const Witness& witness : {witnesses[0], witnesses[1]}) {
        CHECK(witness.diary.text(2) == "connected, disconnected");
        CHECK(witness.peers.entries() == std::vector(2, right.peer()));
        CHECK(witness.peers.first().address == right.address());
    }
    CHECK(latecomer.diary.text(1) == "disconnected");
    CHECK(witnesses[2].diary.text() == "connected");
}

TEST_CASE("a client-mode env gets events too, and its peer sees it without an address") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    const Witness atServer(server);
    const Witness atClient(client);
    client.setupEndpointRefByURI<ServiceApi>(server.actor("service", {}).uri());
    CHECK(atServer.peers.first() == client.peer());
    CHECK(!atServer.peers.first().address);
    within(atClient.actor, [&](Actor& self) {
        const auto service = client.lazyEndpointRef<ServiceApi>(server.address(), "service");
        self.watch(service, [&self](const RpcError&) { self.write("lost"); });
    });
    server.finish();
    checkMentions(atClient.diary.text(3), {"connected, ", "disconnected", "lost"});
}

TEST_CASE("a refused dial gives no event, and an env is no peer of its own") {
    const ObservedEnv env({.port = 0});
    const Witness witness(env);
    checkFails(env.lazyEndpointRef<ServiceApi>(vacantAddress(), "service").ask(Ack{}),
               Errc::Unreachable);
    env.actor("service", {});
    catchUp(env.setupEndpointRef<ServiceApi>({"localhost", env.address().port}, "service"));
    catchUp(witness.actor);
    CHECK(witness.diary.text() == "");
}

// Sends the text "lie" as ten bytes that claim to hold a string of 64 MiB.
struct LyingSerializer {
    static constexpr std::string_view name = CerealSerializer::name;

    static void encode(const Echo& echo, ByteBuffer& out) {
        using namespace std::string_view_literals;
        echo.text == "lie" ? out.append("\x40\x05\0\0\0\x2b\0\0\0\x04"sv)
                           : CerealSerializer::encode(echo, out);
    }
    static void encode(const std::string& text, ByteBuffer& out) {
        CerealSerializer::encode(text, out);
    }
    static void decode(Bytes in, auto& value, const DecodeLimits& limits) {
        CerealSerializer::decode(in, value, limits);
    }
};

TEST_CASE("a payload that lies about its size fails alone, and is reported with its sender") {
    const ObservedEnv server({.port = 0});
    const BasicRpcEnv<LyingSerializer, TcpTransport> liar;
    const auto ref = liar.setupEndpointRefByURI<Protocol<Echo>>(server.actor("victim", {}).uri());
    const Future<std::string> before = ref.ask(Echo{"before"});
    const Future<std::string> lie = ref.ask(Echo{"lie"});
    CHECK(ref.askSync(Echo{"after"}) == "after");
    CHECK(before.get() == "before");
    checkFails(lie, Errc::BadMessage, {"test.Echo"});
    checkMentions(server.log.entries().back(), {liar.peer().toString(), "victim", "test.Echo"});
}

} // namespace peers_test
