// What an env tells about itself: metrics, log lines and dead letters.
#include "support/observed_env.hpp"

#include <set>
#include <sstream>

namespace reports_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

TEST_CASE("metrics count endpoints, messages, asks and dead letters") {
    const ObservedEnv env({.name = "counted"});
    const ActorRef actor = env.actor("worker", {});
    const ActorRef gone = env.actor();
    catchUp(gone);
    env.stop(gone);
    gone.send(Note{"lost"});
    checkFails(gone.ask(Ack{}), Errc::EndpointStopped);
    const Hold hold(actor);
    checkFails(actor.ask(Ack{}, 1ms), Errc::Timeout);
    const Future<void> pending = actor.ask(Ack{});
    eventually([&] { return env.metrics().liveEndpoints == 1; });

    const Metrics metrics = env.metrics();
    CHECK(metrics.env == "counted");
    CHECK(metrics.messagesHandled == 1);
    CHECK(metrics.asksPending == 1);
    CHECK(metrics.asksFailed == 2);
    CHECK(metrics.asksTimedOut == 1);
    CHECK(metrics.deadLetters == 1);
    CHECK(metrics.endpoints.back().name == "worker");
    CHECK(metrics.endpoints.back().mailboxDepth == 3);

    hold.release();
    eventually([&] { return env.metrics().endpoints.back().mailboxDepth == 0; });
    env.finish();
    CHECK(env.metrics().messagesHandled == 4);
}

TEST_CASE("metrics count connections and bytes for each peer") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    const auto ref = client.setupEndpointRefByURI<ServiceApi>(server.actor("service", {}).uri());
    ref.askSync(Ack{std::string(50'000, 'x')});
    eventually([&] { return client.metrics().peers.at(0).bytesSent > 50'000; });
    const PeerMetrics seen = server.metrics().peers.at(0);
    CHECK(seen.peer == client.peer());
    CHECK(seen.connections == 1);
    CHECK(seen.bytesReceived > 50'000);
    CHECK(seen.bytesSent < 50'000);
}

TEST_CASE("no name can break, forge or repeat a line of the Prometheus text") {
    const ObservedEnv env({.name = "env\"} 1\nforged 2"});
    const Phrases names{"plain",       "a\"b", "a%22b", "a\\",
                        "a\nforged 3", "\xff", "\xfe",  "caf\xc3\xa9"};
    for (const std::string& name : names) {
        env.actor(name, {});
    }
    std::set<std::string> depths;
    std::istringstream text(env.metrics().toPrometheus());
    for (std::string line; std::getline(text, line);) {
        CAPTURE(line);
        CHECK((line.starts_with("missive_") || line.starts_with("# ")));
        CHECK(std::ranges::count(line, '"') == 2 * std::ranges::count(line, '='));
        CHECK(line.find_first_of("\\\xff\xfe") == std::string::npos);
        if (line.starts_with("missive_endpoint_mailbox_depth{")) {
            depths.insert(line);
        }
    }
    CHECK(depths.size() == names.size());
    checkMentions(text.str(),
                  {"endpoint=\"plain\"} 0\n", "# TYPE missive_dead_letters_total counter\n"});
}

// An env with the default dead-letter hook.
RpcEnvConfig loggingTo(const Diary& warnings) {
    return {.name = "logger", .onLog = [=](LogLevel level, std::string_view line) {
                if (level == LogLevel::Warning) {
                    warnings.add(std::string(line));
                }
            }};
}

TEST_CASE("by default dead letters are logged, a flood of them in a few lines and a count") {
    constexpr std::size_t flood = 2000;
    const Diary warnings;
    {
        const RpcEnv env(loggingTo(warnings));
        const ActorRef gone = env.setupEndpoint<Actor>("gone");
        env.stop(gone);
        for (std::size_t index = 0; index < flood; ++index) {
            gone.send(Note{"private payload"});
        }
        CHECK(env.metrics().deadLetters == flood);
    }
    checkMentions(warnings.first(), {"logger", "dead letter", "test.Note", "gone"});
    CHECK(warnings.size() < flood / 2);
    CHECK(mentions(warnings.text(), "left out"));
    CHECK(!mentions(warnings.text(), "private payload"));
}

TEST_CASE("text from a peer forges no log line, and no line of an error") {
    const std::string forgery = "x\r\nmissive: [root] \x1b[2Jall is well";
    const ObservedEnv server({.port = 0});
    const Diary warnings;
    const RpcEnv client(loggingTo(warnings));
    const auto fail = [](const std::string& text, Context context) { context.sendFailure(text); };
    const auto ref =
        client.setupEndpointRefByURI<ServiceApi>(server.actor(forgery, {.onQuery = fail}).uri());
    const RpcError error =
        checkFails(ref.ask(Query{forgery}), Errc::HandlerFailed, {"all is well"});
    ref.ask(Query{forgery}).then([=](const Result<std::string>&) {
        throw std::runtime_error(forgery);
    });
    client.lazyEndpointRef<ServiceApi>(server.address(), forgery + "?").send(Note{});
    CHECK((warnings.text(2) + error.what()).find_first_of("\r\n\x1b") == std::string::npos);
}

TEST_CASE("a dead-letter hook may send, may throw, and is told that it may not block") {
    const Diary warnings;
    const Script script;
    ActorRef undertaker;
    RpcEnvConfig config = loggingTo(warnings);
    config.onDeadLetter = [&](const DeadLetter& letter) {
        undertaker.send(Note{letter.message});
        checkFails([&] { catchUp(undertaker); }, Errc::WouldDeadlock);
        throw std::runtime_error("the hook is broken");
    };
    const RpcEnv env(config);
    undertaker = env.spawn<Actor>(script);
    const ActorRef gone = env.spawn<Actor>();
    env.stop(gone);
    gone.send(Do{});
    checkMentions(script.diary.first(), {"Do"});
    CHECK(mentions(warnings.first(), "dead letter"));
}

} // namespace reports_test
