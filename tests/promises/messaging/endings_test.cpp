// What the other side sees when an endpoint stops, or an env shuts down.
#include "support/rig.hpp"

namespace support::wired::endings {

// The watcher writes the reason's code into its diary.
void startWatching(const ActorRef& watcher, const ServiceRef& watched) {
    within(watcher, [&](Actor& self) {
        self.watch(watched, [&self](const RpcError& reason) {
            self.write(std::string(errcName(reason.code())));
        });
    });
}

TEST_CASE("asks accepted before a stop get their replies, and a later one fails at once") {
    const Rig rig(eachWiring());
    const Hold hold(rig.actor);
    const std::array<Future<std::string>, 3> queued{rig.ref.ask(Echo{"0"}), rig.ref.ask(Echo{"1"}),
                                                    rig.ref.ask(Echo{"2"})};
    rig.awaitAccepted(4);
    rig.server->stop(rig.actor);
    CHECK(!checkFails(rig.ref.ask(Ack{}), Errc::EndpointStopped).mayHaveRun());
    hold.release();
    for (std::size_t index = 0; index < queued.size(); ++index) {
        CHECK(queued[index].get() == std::to_string(index));
    }
}

TEST_CASE("each send that races with a stop is either handled or a dead letter") {
    constexpr std::size_t sends = 300;
    const auto stopMidway = [](Actor& self, const Note& note) {
        self.write(note.text);
        if (note.text == "50") {
            self.stop();
        }
    };
    const Rig rig(eachWiring(),
                  {.script = {.onNote = stopMidway}, .server = {.mailboxCapacity = 64}});
    for (std::size_t index = 0; index < sends; ++index) {
        rig.ref.send(Note{std::to_string(index)});
    }
    rig.client->shutdown();
    rig.client->awaitTermination();
    rig.server->shutdown();
    rig.server->awaitTermination();
    const std::size_t lostAtServer = rig.wiring.isLocal ? 0 : rig.server->lostSends();
    CHECK(rig.script.diary.size() + rig.client->lostSends() + lostAtServer == sends);
}

TEST_CASE("asks that wait for a failing onStart get its cause") {
    const Rig rig(eachWiring());
    const Signal asked;
    rig.server->setUp("doomed", {.onStart = [=](Actor&) {
                          asked.await();
                          throw std::runtime_error("no licence");
                      }});
    const ServiceRef doomed = rig.client->lazyRef(rig.server->address(), "doomed");
    doomed.send(Note{"lost"});
    const Future<void> waiting = doomed.ask(Ack{});
    eventually([&] { return acceptedBy("doomed", rig.server->metrics()) == 2; });
    asked.raise();
    CHECK(!checkFails(waiting, Errc::EndpointStopped, {"no licence"}).mayHaveRun());
    checkError(rig.client->deadLetters.first().reason, Errc::EndpointStopped, {"no licence"});
}

TEST_CASE("a watch fires once, after the last message of the watched endpoint") {
    const Action report = [](const Actor& self) {
        self.kept.send(Note{std::string(200'000, 'x')});
        self.kept.send(Note{"done"});
    };
    const Rig rig(eachWiring(), {.script = {.onStop = report}});
    const Script script;
    const ActorRef watcher = rig.client->spawn(script);
    startWatching(watcher, rig.ref);
    rig.ref.askSync(Swap{watcher});
    rig.server->stop(rig.actor);
    const auto heard = script.diary.await(3);
    CHECK(heard[1] == "done");
    CHECK(heard[2] == "EndpointStopped");
    rig.server->shutdown();
    rig.client->shutdown();
    rig.client->awaitTermination();
    CHECK(script.diary.size() == 3);
}

TEST_CASE("a watch on an unknown name fires with EndpointNotFound") {
    const Rig rig(eachWiring());
    const Script script;
    startWatching(rig.client->spawn(script), rig.client->lazyRef(rig.server->address(), "nobody"));
    CHECK(script.diary.first() == "EndpointNotFound");
}

TEST_CASE("a cancelled watch never fires, and leaves the others alone") {
    const Rig rig(eachWiring());
    const Script script;
    const ActorRef watcher = rig.client->spawn(script);
    within(watcher, [&](Actor& self) {
        self.watch(rig.ref, [&self](const RpcError&) { self.write("cancelled"); }).cancel();
    });
    startWatching(watcher, rig.ref);
    catchUp(rig.ref);
    rig.server->stop(rig.actor);
    CHECK(script.diary.text(1) == "EndpointStopped");
}

TEST_CASE("all that is sent before a shutdown arrives, from onStop too, and then the disconnect") {
    const Diary diary;
    const auto write = [=](const std::string& event, const Peer&) { diary.add(event); };
    const Rig rig(eachRemoteWiring(), {.script = {.diary = diary, .onNetwork = write},
                                       .server = {.mailboxCapacity = 100}});
    // A new env, so that the shutdown finds its connection still being made.
    auto worker = rig.wiring.makeEnv({.shutdownTimeout = patience});
    const ServiceRef master = worker->lazyRef(rig.server->address(), "service");
    worker->spawn({.onStop = [=](Actor&) {
        for (int index = 0; index < 1000; ++index) {
            master.send(Note{"result"});
        }
        master.send(Note{"goodbye"});
    }});
    worker->shutdown();
    worker->awaitTermination();
    CHECK(worker->lostSends() == 0);
    const auto heard = diary.await(1004);
    CHECK(std::count(heard.begin(), heard.end(), "result") == 1000);
    CHECK(heard[1002] == "goodbye");
    CHECK(heard[1003] == "disconnected");
}

TEST_CASE("handlers that a shutdown drains can still reply") {
    const Rig rig(eachWiring());
    const Hold hold(rig.actor);
    const Future<std::string> queued = rig.ref.ask(Echo{"drained"});
    rig.awaitAccepted(2);
    rig.server->shutdown();
    hold.release();
    CHECK(queued.get() == "drained");
}

TEST_CASE("an ask that its peer never answers fails when the peer shuts down") {
    const Rig rig(eachRemoteWiring());
    const Future<std::string> pending = rig.ref.ask(Query{});
    rig.script.unanswered.await(1);
    rig.server->shutdown();
    CHECK(checkFails(pending, Errc::ConnectionLost, {rig.ref.uri()}).mayHaveRun());
}

TEST_CASE("refs, futures and contexts are safe to use after their envs are gone") {
    Rig rig(eachWiring());
    const Future<std::string> answered = rig.ref.ask(Echo{"in time"});
    const Future<std::string> pending = rig.ref.ask(Query{});
    catchUp(rig.ref);
    const std::string uri = rig.ref.uri();
    rig.client = nullptr;
    rig.server = nullptr;

    CHECK(answered.get() == "in time");
    pending.abort();
    CHECK(checkFails(pending, Errc::EnvStopped).mayHaveRun());
    rig.script.unanswered.first()->reply("too late");
    CHECK(!checkFails(rig.ref.ask(Ack{}), Errc::EnvStopped).mayHaveRun());
    checkFails([&] { catchUp(rig.ref); }, Errc::EnvStopped);
    const Diary outcomes;
    rig.ref.ask(Ack{}).then([=](const Result<void>& result) { outcomes.add(outcomeOf(result)); });
    CHECK(outcomes.first() == "EnvStopped");
    CHECK(rig.ref.uri() == uri);
    CHECK(rig.ref == rig.actor);
}

TEST_CASE("a watch that begins while its endpoint is stopping still follows the last message") {
    const Signal isStopping;
    const Signal mayEnd;
    const Rig rig(eachWiring(), {.script = {.onStop = [=](const Actor& self) {
                                     isStopping.raise();
                                     mayEnd.await();
                                     self.kept.send(Note{"bye"});
                                 }}});
    const Diary diary;
    const ActorRef watcher = rig.client->spawn({.diary = diary});
    rig.ref.askSync(Swap{watcher});
    rig.server->stop(rig.actor);
    isStopping.await();
    within(watcher, [&](const Actor& self) {
        self.watch(rig.ref, [diary](const RpcError& /*reason*/) { diary.add("gone"); });
    });
    checkFails(rig.ref.ask(Ack{}), Errc::EndpointStopped); // so the watch has arrived
    mayEnd.raise();
    CHECK(diary.text(2) == "bye, gone");
}

} // namespace support::wired::endings
