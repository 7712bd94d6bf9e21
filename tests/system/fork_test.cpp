// fork() without exec: in the child every inherited env is stopped, and the parent's goes on.
#include "support/observed_env.hpp"

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <set>
#include <thread>

#include <missive/asio.hpp>
#include <missive/unix.hpp>

#include "support/child_process.hpp"
#include "support/process.hpp"
#include "support/temp_dir.hpp"

#ifdef __linux__

#include <sys/socket.h>

namespace fork_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

// ThreadSanitizer ends a child that starts a thread.
const auto needsThreadsInChild = doctest::skip(hasThreadSanitizer);

std::string outcomeOfCall(const std::function<void()>& call) {
    try {
        call();
        return "ok";
    } catch (const RpcError& error) {
        return std::string(errcName(error.code()));
    }
}

// Runs the child's static destructors, but not the sanitizer's search for what its parent holds.
void skipOlderExitHandlers() {
    if (std::atexit([] { std::_Exit(0); }) != 0) {
        std::_Exit(1);
    }
}

struct Pair {
    Script script;
    std::optional<ObservedEnv> server{RpcEnvConfig{.port = 0}};
    std::optional<ObservedEnv> client{RpcEnvConfig{}};
    ActorRef local = server->actor("service", script);
    ServiceRef remote = client->setupEndpointRef<ServiceApi>(server->address(), "service");
};

TEST_CASE_FIXTURE(Pair, "a child's asks through inherited refs fail, and never reach the parent") {
    const ChildProcess child([&] {
        const Result<std::string> reply = remote.ask(Echo{"666"}, 1h).result();
        return outcomeOf(reply) + (!reply && reply.error().mayHaveRun() ? " may have run " : " ") +
               outcomeOf(local.ask(Ack{"666"}, 1h).result());
    });
    CHECK(child.outcome() == "EnvStopped EnvStopped");
    CHECK(remote.askSync(Echo{"2"}) == "2");
    CHECK(script.diary.size() == 0);
}

TEST_CASE_FIXTURE(Pair, "a child's sends through inherited refs are dead letters") {
    const ChildProcess child([&] {
        remote.send(Note{"child"});
        local.send(Note{"child"});
        const bool isTaken = remote.trySend(Note{"child"});
        return std::to_string(client->lostSends() + server->lostSends()) + (isTaken ? " " : "? ") +
               client->deadLetters.entries().at(0).reason.what();
    });
    checkMentions(child.outcome(), {"3 sending test.Note", "the process that forked this one"});
    remote.send(Note{"parent"});
    CHECK(script.diary.text(1) == "parent");
}

TEST_CASE_FIXTURE(Pair, "what was pending at a fork fails in the child and ends in the parent") {
    const std::array asks{remote.ask(Query{}), remote.ask(Query{}), local.ask(Query{})};
    const auto contexts = script.unanswered.await(asks.size());
    const ChildProcess child([&] {
        contexts[0]->reply("child");
        contexts[1]->sendFailure("child");
        *contexts[2] = {};
        std::string seen = asks[0].isReady() ? "ready " : "pending ";
        seen += asks[0].result().error().mayHaveRun() ? "may have run " : "never ran ";
        asks[1].abort();
        asks[1].then([&](const Result<std::string>& reply) { seen += outcomeOf(reply); });
        return seen + " " + outcomeOf(asks[2].result());
    });
    CHECK(child.outcome() == "ready may have run EnvStopped EnvStopped");
    for (const auto& context : contexts) {
        context->reply("parent");
    }
    for (const Future<std::string>& ask : asks) {
        CHECK(ask.get() == "parent");
    }
}

TEST_CASE_FIXTURE(Pair, "in a child, every call on an inherited env acts as after its shutdown") {
    const TempDir dir;
    FileServer& files = server->fileServer();
    const std::string path = dir.write("file", "text");
    const std::string uri = files.addFile(path);
    Timer timer;
    within(local, [&](const Actor& self) { timer = self.every(1h, [] {}); });
    const ChildProcess child([&] {
        std::string seen = server->isTerminated() ? "terminated" : "running";
        timer.cancel();
        server->stop(local);
        server->startAccepting();
        server->shutdown();
        server->awaitTermination();
        for (const std::function<void()>& call : std::initializer_list<std::function<void()>>{
                 [&] { server->actor(); }, [&] { server->spawn<Actor>(Isolated{}); },
                 [&] { server->setupEndpointRef<ServiceApi>(server->address(), "service"); },
                 [&] { client->setupEndpointRefByURI<ServiceApi>(remote.uri()); },
                 [&] { client->download(uri, dir / "copy").get(); },
                 [&] { client->openChannel(uri).size(); }, [&] { server->fileServer(); },
                 [&] { files.addFile(path, "other"); }}) {
            const std::string outcome = outcomeOfCall(call);
            seen += outcome == "EnvStopped" ? "." : outcome;
        }
        return seen + std::to_string(server->metrics().liveEndpoints) + local.name();
    });
    CHECK(child.outcome() == "terminated........0service");
    catchUp(remote);
}

TEST_CASE_FIXTURE(Pair, "a child keeps neither its parent's port bound nor its connections open") {
    const Signal lost;
    within(client->actor(), [&](const Actor& self) {
        self.watch(remote, [lost](const RpcError& /*reason*/) { lost.raise(); });
    });
    const ChildProcess child;
    if (child.isHere()) {
        child.say(std::to_string(socketsOf("self")));
        ::pause();
        std::_Exit(0);
    }
    const std::string inChild = child.hear();
    const int port = server->address().port;
    server.reset();
    lost.await();
    client.reset();
    CHECK(inChild == std::to_string(socketsOf("self")));
    CHECK(outcomeOfCall([&] { const RpcEnv again({.port = port}); }) == "ok");
    child.kill();
    CHECK(child.outcome() == "(killed)");
}

TEST_CASE("a child keeps the application's own sockets, also on numbers that an env has used") {
    {
        const Pair pair;
    }
    std::array<std::array<int, 2>, 16> pairs{};
    for (std::array<int, 2>& ends : pairs) {
        REQUIRE(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
    }
    const ChildProcess child([] { return std::to_string(socketsOf("self")); });
    CHECK(child.outcome() == std::to_string(socketsOf("self")));
    for (const std::array<int, 2>& ends : pairs) {
        ::close(ends[0]);
        ::close(ends[1]);
    }
}

TEST_CASE("a child that exits with inherited envs runs no hook and removes no file") {
    using UnixEnv = BasicRpcEnv<CerealSerializer, UnixTransport>;
    const TempDir dir;
    const UnixTransport transport({.directory = dir / "sockets"});
    auto server = std::make_unique<UnixEnv>(RpcEnvConfig{.port = 0}, transport);
    auto client = std::make_unique<UnixEnv>(RpcEnvConfig{}, transport);
    const Script script{.onStop = [&](Actor&) { dir.write("stopped", ""); }};
    server->setupEndpoint<Actor>("service", Isolated{}, script);
    auto ref = client->setupEndpointRef<ServiceApi>(server->address(), "service");

    const Signal begun;
    const Signal released;
    const std::string contents(std::size_t{8} << 20U, 'x');
    auto download = client->download(server->fileServer().addFile(dir.write("file", contents)),
                                     dir / "copy", [=](std::uint64_t, std::uint64_t) {
                                         begun.raise();
                                         released.await();
                                     });
    begun.await();
    const ChildProcess child([&]() -> std::string {
        download.abort();
        download = {};
        client.reset();
        ref = {};
        skipOlderExitHandlers();
        static const auto global = std::move(server);
        std::exit(0);
    });
    CHECK(child.outcome().empty());
    released.raise();
    download.get();
    CHECK(std::filesystem::file_size(dir / "copy") == contents.size());
    CHECK(!std::filesystem::exists(dir / "stopped"));
    CHECK(std::filesystem::exists(transport.pathOf(server->address())));
    catchUp(ref);
}

TEST_CASE_FIXTURE(Pair, "a new env works in a child, and in its child" * needsThreadsInChild) {
    const auto call = [&](const RpcEnv& env, const std::string& text) {
        return env.setupEndpointRef<ServiceApi>(server->address(), "service").askSync(Echo{text});
    };
    const ChildProcess child([&] {
        const ObservedEnv env;
        const Diary lost;
        const ActorRef own = env.actor();
        within(own, [&](const Actor& self) {
            self.watch(remote, [lost](const RpcError& reason) {
                lost.add(std::string(errcName(reason.code())));
            });
        });
        std::string seen = call(env, "child ") + lost.first() + " ";
        seen += outcomeOf(own.ask(Query{}, 1ms).result());
        const ChildProcess grandchild(
            [&] { return call(RpcEnv(), " grandchild ") + outcomeOf(own.ask(Ack{}).result()); });
        return seen + grandchild.outcome();
    });
    CHECK(child.outcome() == "child EnvStopped Timeout grandchild EnvStopped");
    catchUp(remote);
}

TEST_CASE("a transport whose lookup was under way at a fork works in the child" *
          needsThreadsInChild) {
    const Signal entered;
    const Signal released;
    const TcpTransport transport(
        {.resolver = [=, parent = ::getpid()](const std::string& /*host*/) {
            if (::getpid() == parent) {
                entered.raise();
                released.await();
            }
            return std::vector<std::string>{"127.0.0.1"};
        }});
    const Pair pair;
    const auto ask = [&](const RpcEnv& env) {
        return env
            .lazyEndpointRef<ServiceApi>({"name.invalid", pair.server->address().port}, "service")
            .ask(Ack{});
    };
    const ObservedEnv env({}, transport);
    const Future<void> pending = ask(env);
    entered.await();
    const ChildProcess child([&] { return outcomeOf(ask(ObservedEnv({}, transport)).result()); });
    CHECK(child.outcome() == "ok");
    released.raise();
    pending.get();
}

TEST_CASE("when a handler forks and returns, the child answers and handles nothing, and ends" *
          needsThreadsInChild) {
    for (const bool isIsolated : {false, true}) {
        std::optional<ChildProcess> child;
        ActorRef actor;
        const Script script{.onQuery = [&](const std::string& /*text*/, Context context) {
            actor.send(Do{[&](const Actor& self) {
                child->isHere() ? child->say("next") : self.write("next");
            }});
            if (child.emplace().isHere()) {
                skipOlderExitHandlers();
                child->say(outcomeOf(actor.ask(Ack{}).result()));
            }
            context.reply(child->isHere() ? "child" : "parent");
        }};
        const ObservedEnv server({.port = 0});
        const ObservedEnv client;
        actor = isIsolated ? server.setupEndpoint<Actor>("service", Isolated{}, script)
                           : server.actor("service", script);
        const auto remote = client.setupEndpointRef<ServiceApi>(server.address(), "service");
        CHECK(remote.askSync(Query{}) == "parent");
        CHECK(script.diary.text(1) == "next");
        CHECK(child->outcome() == "EnvStopped");
        catchUp(remote);
    }
}

TEST_CASE_FIXTURE(Pair, "when onProgress forks and returns, the child leaves the download alone" *
                            needsThreadsInChild) {
    const TempDir dir;
    const std::string uri = server->fileServer().addFile(dir.write("file", "text"));
    const auto onProgress = [&](std::uint64_t /*received*/, std::uint64_t /*size*/) {
        const ChildProcess child;
        if (child.isHere()) {
            skipOlderExitHandlers();
        } else {
            const std::string outcome = child.outcome();
            script.diary.add(outcome + (std::filesystem::exists(dir / "copy") ? "early" : "ended"));
        }
    };
    client->download(uri, dir / "copy", onProgress).get();
    CHECK(script.diary.text() == "ended");
    CHECK(std::filesystem::file_size(dir / "copy") == 4);
}

TEST_CASE("when a hook forks and returns, the child takes none of its parent's traffic" *
          needsThreadsInChild) {
    std::optional<ChildProcess> child;
    const Signal forked;
    const RpcEnv server({.port = 0, .onLog = [&](LogLevel /*level*/, std::string_view line) {
                             if (mentions(line, " connected")) {
                                 child.emplace().isHere() ? skipOlderExitHandlers()
                                                          : forked.raise();
                             }
                         }});
    server.setupEndpoint<Actor>("service");
    const ObservedEnv client;
    const auto remote = client.lazyEndpointRef<ServiceApi>(server.address(), "service");
    for (int count = 0; count < 200; ++count) {
        REQUIRE(remote.askSync(Echo{std::to_string(count)}, patience) == std::to_string(count));
    }
    forked.await();
    child->kill(); // it may be waiting for a lock, on its way out of the library
    child->outcome();
}

TEST_CASE_FIXTURE(Pair, "the child of a handler may use a new env" * needsThreadsInChild) {
    within(local, [&](Actor&) {
        const ChildProcess child([] {
            const ObservedEnv env;
            const Diary replies;
            const ActorRef actor = env.actor();
            actor.ask(Echo{"then"}).then([=](Result<std::string> reply) { replies.add(*reply); });
            return actor.askSync(Echo{"sync "}) + replies.first();
        });
        script.diary.add(child.outcome());
    });
    CHECK(script.diary.text(1) == "sync then");
}

TEST_CASE("a child may go on with the application's loop, where inherited envs do nothing") {
    asio::io_context io;
    const RpcEnv server(runOn(io.get_executor()), {.port = 0});
    const RpcEnv client(runOn(io.get_executor()));
    const Script script;
    server.setupEndpoint<Actor>("service", script);
    const auto remote = client.lazyEndpointRef<ServiceApi>(server.address(), "service");
    const Future<void> connected = remote.ask(Ack{"connected"});
    while (!connected.isReady()) {
        io.run_one();
    }
    // A turn, a write and a dial are all waiting in the loop.
    server.spawn<Actor>(runOn(io.get_executor()), script).send(Note{"pinned"});
    remote.send(Note{"remote"});
    const RpcEnv late(runOn(io.get_executor()));
    const Future<void> dialled =
        late.lazyEndpointRef<ServiceApi>(server.address(), "service").ask(Ack{"dialled"});

    io.notify_fork(asio::io_context::fork_prepare);
    const ChildProcess child([&] {
        io.notify_fork(asio::io_context::fork_child);
        const std::size_t sockets = socketsOf("self");
        const RpcEnv own(runOn(io.get_executor()));
        own.spawn<Actor>(script).ask(Ack{"own"}).then([&](const Result<void>&) { own.shutdown(); });
        io.run();
        return script.diary.text() + (socketsOf("self") == sockets ? "" : ", a new socket");
    });
    io.notify_fork(asio::io_context::fork_parent);
    CHECK(child.outcome() == "connected, own");
    while (script.diary.size() < 4) {
        io.run_one();
    }
    for (const RpcEnv* env : {&late, &client, &server}) {
        env->shutdown();
    }
    io.run();
    CHECK(script.diary.size() == 4);
}

TEST_CASE("inherited envs do not leave the application's loop stopped in the child") {
    asio::io_context io;
    const auto outcomeInChild = [&io] {
        io.poll();
        io.notify_fork(asio::io_context::fork_prepare);
        const ChildProcess child([&] {
            io.notify_fork(asio::io_context::fork_child);
            std::string outcome = "stopped";
            asio::post(io, [&] { outcome = "ran"; });
            io.run();
            return outcome;
        });
        io.notify_fork(asio::io_context::fork_parent);
        return child.outcome();
    };
    SUBCASE("an env on the loop") {
        const RpcEnv env(runOn(io.get_executor()));
        CHECK(outcomeInChild() == "ran");
        env.shutdown();
        io.run();
    }
    SUBCASE("an endpoint on the loop") {
        const RpcEnv env;
        env.spawn<Actor>(runOn(io.get_executor()));
        CHECK(outcomeInChild() == "ran");
        env.shutdown();
        io.run();
    }
}

// A sanitizer's own locks would be caught too.
TEST_CASE_FIXTURE(Pair, "no lock that other threads held at a fork hangs the child" *
                            doctest::skip(hasSanitizer)) {
    std::atomic<bool> isOver{false};
    const std::string large(std::size_t{64} << 10U, 'x');
    const auto traffic = [&](const ServiceRef& near, const ServiceRef& far) {
        std::vector<Future<std::string>> replies(600);
        for (std::size_t count = 0; count < replies.size(); ++count) {
            replies[count] = (count % 2 == 0 ? near : far).ask(Echo{count < 8 ? large : ""});
        }
        std::set<std::string> outcomes;
        for (const Future<std::string>& reply : replies) {
            outcomes.insert(outcomeOf(reply.result()));
        }
        return outcomes.size() == 1 ? *outcomes.begin() : "mixed";
    };
    std::thread load([&] {
        onThreads(3, [&](int /*index*/) {
            while (!isOver) {
                traffic(local, remote);
                server->metrics();
            }
        });
    });
    std::string outcome = "EnvStopped ok";
    for (int round = 0; round < 30 && outcome == "EnvStopped ok"; ++round) {
        outcome = ChildProcess([&] {
                      const std::string inherited = traffic(local, remote);
                      server.reset();
                      client.reset();
                      const Pair own;
                      return inherited + " " + traffic(own.local, own.remote);
                  }).outcome();
    }
    isOver = true;
    load.join();
    CHECK(outcome == "EnvStopped ok");
}

} // namespace fork_test

#endif
