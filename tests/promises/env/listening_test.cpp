// An env's settings, its port and its address.
#include "support/observed_env.hpp"

#include "support/process.hpp"

#ifdef __linux__
#include <csignal>

#include <spawn.h>
#include <sys/wait.h>
#endif

namespace listening_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

void checkRefused(const RpcEnvConfig& config, const Phrases& phrases,
                  Place place = Place::current()) {
    checkFails([&] { const ObservedEnv env(config); }, Errc::InvalidConfig, phrases, place);
}

TEST_CASE("the defaults are client mode, loopback, two minutes and no port retries") {
    const RpcEnvConfig config;
    CHECK(config.bindAddress == "127.0.0.1");
    CHECK((config.askTimeout == 120s && config.lookupTimeout == 120s));
    CHECK(config.maxMessageBytes == 128 * 1024 * 1024);
    CHECK(config.portMaxRetries == 0);
    CHECK(config.threads >= 1);
    const RpcEnv env;
    checkFails([&] { env.address(); }, Errc::InvalidAddress, {"client mode"});
    CHECK(env.metrics().liveEndpoints == 0);
}

TEST_CASE("a bad setting is refused by name") {
    checkRefused({.port = -1}, {"port", "-1"});
    checkRefused({.port = 65'536}, {"port", "65536"});
    checkRefused({.port = 0, .portMaxRetries = -1}, {"portMaxRetries"});
    checkRefused({.bindAddress = "not a host", .port = 0}, {"bindAddress"});
    checkRefused({.advertiseAddress = "a/b", .port = 0}, {"advertiseAddress"});
    checkRefused({.threads = 0}, {"threads"});
    checkRefused({.askTimeout = 0s}, {"askTimeout"});
    checkRefused({.shutdownTimeout = -1s}, {"shutdownTimeout"});
    checkRefused({.mailboxCapacity = 0}, {"mailboxCapacity"});
    checkRefused({.maxMessageBytes = 0}, {"maxMessageBytes"});
}

TEST_CASE("plain TCP does not listen beyond loopback unasked, and an address must be dialable") {
    checkRefused({.bindAddress = "0.0.0.0", .advertiseAddress = "localhost", .port = 0},
                 {"allowInsecure", "Tls"});
    checkRefused({.advertiseAddress = "0.0.0.0", .port = 0}, {"advertiseAddress"});
}

TEST_CASE("the extremes of every setting work") {
    constexpr Duration never = Duration::max();
    constexpr std::size_t most = std::numeric_limits<std::size_t>::max();
    RpcEnvConfig config{.port = 0};
    SUBCASE("the largest") {
        config.askTimeout = config.lookupTimeout = config.sendTimeout = never;
        config.heartbeatInterval = config.heartbeatTimeout = config.shutdownTimeout = never;
        config.connectTimeout = config.maxReconnectDelay = never;
        config.mailboxCapacity = config.mailboxBytes = config.maxThreads = most;
        config.maxNesting = config.maxDecodeExpansion = config.maxConnections = most;
    }
    SUBCASE("the smallest") {
        config.threads = config.maxThreads = config.mailboxCapacity = config.mailboxBytes = 1;
        config.maxConnections = config.maxHandshakes = 1;
        config.maxReconnectDelay = config.shutdownTimeout = 0s;
    }
    const ObservedEnv server(config);
    const ObservedEnv client(config);
    const Script script;
    const ActorRef actor = server.actor("service", script);
    for (const ServiceRef& ref :
         {ServiceRef(actor), client.setupEndpointRefByURI<ServiceApi>(actor.uri())}) {
        for (int index = 0; index < 5; ++index) {
            ref.send(Note{"note"});
        }
        catchUp(ref);
    }
    CHECK(script.diary.size() == 10);
}

TEST_CASE("a taken port gives BindFailed, or with retries a later port") {
    const ObservedEnv first({.port = 0});
    const int port = first.address().port;
    checkFails([&] { const ObservedEnv env({.name = "latecomer", .port = port}); },
               Errc::BindFailed, {"latecomer", std::to_string(port), "portMaxRetries"});
    const ObservedEnv second({.port = port, .portMaxRetries = 100});
    CHECK(second.address().port != port);
    catchUp(first.setupEndpointRefByURI<ServiceApi>(second.actor("service", {}).uri()));
}

TEST_CASE("the address is the advertised host with the port that was bound") {
    const ObservedEnv server({.advertiseAddress = "localhost", .port = 0});
    CHECK(server.address().host == "localhost");
    CHECK(server.address().port != 0);
    const ActorRef actor = server.actor("service", {});
    CHECK(actor.address() == server.address());
    const ObservedEnv client;
    catchUp(client.setupEndpointRefByURI<ServiceApi>(actor.uri()));
}

TEST_CASE("envs talk over IPv6") {
    std::optional<ObservedEnv> server;
    try {
        server.emplace(RpcEnvConfig{.bindAddress = "::1", .port = 0});
    } catch (const RpcError& error) {
        MESSAGE("skipped, for lack of an IPv6 loopback: " << std::string(error.what()));
        return;
    }
    const std::string uri = server->actor("service", {}).uri();
    CHECK(uri.starts_with("missive://service@[::1]:"));
    const ObservedEnv client;
    catchUp(client.setupEndpointRefByURI<ServiceApi>(uri));
}

TEST_CASE("with deferAccept an early lookup waits for the endpoints to be set up") {
    const ObservedEnv server({.port = 0, .deferAccept = true});
    const ObservedEnv client;
    const auto early = client.asyncSetupEndpointRef<ServiceApi>(server.address(), "service");
    checkFails(
        client.asyncSetupEndpointRef<ServiceApi>(server.address(), "service", {.timeout = 10ms}),
        Errc::Timeout, {"lookupTimeout", "service"});
    server.actor("service", {});
    server.startAccepting();
    server.startAccepting();
    catchUp(early.get());
}

#ifdef __linux__
// A child process that does nothing until it is ended.
class Idler {
public:
    Idler() {
        std::string program = "sleep";
        std::string seconds = "120";
        const std::array<char*, 3> arguments{program.data(), seconds.data(), nullptr};
        REQUIRE(posix_spawnp(&id_, "sleep", nullptr, nullptr, arguments.data(), environ) == 0);
        // The call may return before the kernel has closed what the child does not inherit.
        eventually([&] {
            std::string name;
            std::ifstream("/proc/" + std::to_string(id_) + "/cmdline") >> name;
            return name.starts_with("sleep");
        });
    }
    Idler(const Idler&) = delete;
    Idler& operator=(const Idler&) = delete;
    ~Idler() {
        kill(id_, SIGKILL);
        waitpid(id_, nullptr, 0);
    }

    std::size_t sockets() const { return socketsOf(std::to_string(id_)); }

private:
    pid_t id_ = 0;
};

TEST_CASE("a child process inherits no socket, so the peer sees the close and the port is free") {
    const std::size_t inheritedAnyway = Idler().sockets();
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    catchUp(client.setupEndpointRefByURI<ServiceApi>(server.actor("service", {}).uri()));
    const Idler child;
    CHECK(child.sockets() == inheritedAnyway);
    server.finish();
    client.awaitLine("disconnected");
    const ObservedEnv successor({.port = server.address().port});
}
#endif

} // namespace listening_test
