// Refs travel, compare, heal, and reach only their owner.
#include "support/rig.hpp"

#include <set>
#include <sstream>
#include <unordered_set>

namespace support::wired::refs {

// Stops the actor and waits for its end.
void retire(Env& env, const ActorRef& actor) {
    const Signal stopped;
    within(actor, [=](Actor& self) { self.script.onStop = [=](Actor&) { stopped.raise(); }; });
    env.stop(actor);
    stopped.await();
}

TEST_CASE("a ref tells its name, address, URI and peer") {
    const Rig rig(eachWiring());
    CHECK(rig.ref.name() == "service");
    CHECK(rig.ref.address() == rig.server->address());
    CHECK(rig.ref.uri() == "missive://service@" + rig.server->address().hostPort());
    CHECK(rig.ref.peer() == rig.server->peer());
    std::ostringstream printed;
    printed << rig.ref;
    CHECK(printed.str() == rig.ref.uri());
}

TEST_CASE("refs to one endpoint are equal and hash alike, however they were got") {
    const Rig rig(eachWiring());
    rig.actor.askSync(Swap{rig.actor});
    const std::vector<ServiceRef> same{rig.ref, rig.actor, rig.ref.askSync(Swap{}),
                                       rig.client->lazyRef(rig.server->address(), "service")};
    std::unordered_set<ServiceRef> hashed(same.begin(), same.end());
    CHECK(hashed.size() == 1);
    hashed.insert({rig.server->setUp("other"), rig.server->spawn(), rig.server->spawn(), {}});
    CHECK(hashed.size() == 5);
    CHECK(std::set<ServiceRef>(hashed.begin(), hashed.end()).size() == 5);
}

TEST_CASE("a ref converts to one of fewer messages, in any order") {
    const Rig rig(eachWiring());
    const RpcEndpointRef<Protocol<Ack, Note>> narrow = rig.ref;
    narrow.send(Note{"note"});
    narrow.askSync(Ack{});
    CHECK(rig.script.diary.text() == "note, ack");
    CHECK(narrow == rig.ref);
    static_assert(!std::is_convertible_v<decltype(narrow), ServiceRef>);
}

TEST_CASE("a ref travels in a message and back in a reply, and an empty one stays empty") {
    const Rig rig(eachWiring());
    const Script script;
    for (const ActorRef& mine :
         {rig.client->setUp("a/b c@d%", script), rig.client->spawn(script)}) {
        CHECK(!rig.ref.askSync(Swap{mine}));
        within(rig.actor, [&](const Actor& self) {
            CHECK(self.kept == mine);
            CHECK(self.kept.name() == mine.name());
            self.kept.askSync(Ack{"called back"});
        });
        const ServiceRef returned = rig.ref.askSync(Swap{});
        CHECK(returned == mine);
        returned.askSync(Ack{"came home"});
    }
    CHECK(script.diary.text() == "called back, came home, called back, came home");
}

TEST_CASE("a ref handed to a third party reaches its owner, not a namesake on the way") {
    const Rig rig(eachRemoteWiring());
    const Script namesake;
    rig.client->setUp("service", namesake);
    const auto third = rig.wiring.makeEnv({.port = 0});
    const ActorRef keeper = third->setUp("service", namesake);
    rig.client->lazyRef(third->address(), "service").askSync(Swap{rig.ref});
    keeper.askSync(Swap{}).askSync(Ack{"for the owner"});
    CHECK(rig.script.diary.text() == "for the owner");
    CHECK(namesake.diary.size() == 0);
}

TEST_CASE("a client-mode endpoint is reached over its own connection, and by no third party") {
    const Rig rig(eachRemoteWiring());
    const ActorRef worker = rig.client->setUp("worker");
    rig.ref.askSync(Swap{worker});
    const ServiceRef atMaster = rig.actor.askSync(Swap{});
    CHECK(atMaster.askSync(Echo{"hello"}) == "hello");
    CHECK(atMaster.uri() == "missive-client://worker");
    CHECK(rig.server->metrics().connections == 1);

    const auto third = rig.wiring.makeEnv({.port = 0});
    const ActorRef keeper = third->setUp("worker");
    rig.server->lazyRef(third->address(), "worker").askSync(Swap{atMaster});
    const ServiceRef atThird = keeper.askSync(Swap{});
    CHECK(!checkFails(atThird.ask(Ack{}), Errc::Unreachable, {"client mode"}).mayHaveRun());
}

TEST_CASE("namesakes in two client-mode envs are told apart") {
    Rig rig(eachRemoteWiring());
    auto second = rig.wiring.makeEnv();
    rig.ref.askSync(Swap{rig.client->setUp("worker")});
    const ServiceRef ofFirst = rig.actor.askSync(Swap{});
    second->lazyRef(rig.server->address(), "service").askSync(Swap{second->setUp("worker")});
    const ServiceRef ofSecond = rig.actor.askSync(Swap{});
    CHECK(ofFirst != ofSecond);
    second = nullptr;
    eventually([&] { return rig.server->metrics().connections == 1; });
    checkFails(ofSecond.ask(Ack{}), Errc::Unreachable);
    catchUp(ofFirst);
}

TEST_CASE("a named ref reaches the next endpoint of that name") {
    const Rig rig(eachWiring());
    catchUp(rig.ref);
    retire(*rig.server, rig.actor);
    checkFails(rig.ref.ask(Ack{}), Errc::EndpointStopped);
    const Script successor;
    rig.server->setUp("service", successor);
    rig.ref.send(Note{"note"});
    rig.ref.askSync(Ack{});
    CHECK(successor.diary.text() == "note, ack");
}

TEST_CASE("a lazy ref works once its endpoint exists") {
    const Rig rig(eachWiring());
    const ServiceRef early = rig.client->lazyRef(rig.server->address(), "late");
    checkFails(early.ask(Ack{}), Errc::EndpointNotFound);
    rig.server->setUp("late");
    catchUp(early);
}

TEST_CASE("after its peer restarts a named ref heals, and an unnamed one reaches no successor") {
    Rig rig(eachRemoteWiring());
    const Peer before = rig.ref.peer();
    rig.actor.askSync(Swap{rig.server->spawn()});
    const ServiceRef unnamed = rig.ref.askSync(Swap{});
    catchUp(unnamed);

    rig.restartServer();
    rig.actor.askSync(Swap{rig.server->spawn()});
    CHECK(rig.ref.askSync(Swap{}) != unnamed);
    CHECK(rig.ref.peer() != before);
    CHECK(rig.ref.peer() == rig.server->peer());
    CHECK(!checkFails(unnamed.ask(Ack{}), Errc::EndpointStopped).mayHaveRun());
}

TEST_CASE("an env refuses to stop a remote ref, and leaves its own namesake alone") {
    const Rig rig(eachRemoteWiring());
    const ActorRef namesake = rig.client->setUp("service");
    checkFails([&] { rig.client->stop(rig.ref); }, Errc::InvalidAddress, {rig.ref.uri()});
    catchUp(namesake);
    catchUp(rig.ref);
}

} // namespace support::wired::refs
