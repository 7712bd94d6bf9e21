// A message that is broken, too large or from another build fails alone.
#include "support/rig.hpp"

#include <numeric>

namespace support::wired::payloads {

struct MixedBuilds : Rig {
    MixedBuilds() : Rig(eachRemoteWiring()), old(client->newBuildRef(server->address(), "old")) {
        server->setUpOldBuild("old");
    }

    void checkUnharmed() const {
        CHECK(old.askSync(Brittle{}).isReply);
        CHECK(!mentions(client->log.text(), "disconnected"));
    }

    RpcEndpointRef<v2::Api> old;
};

TEST_CASE("a request or reply that cannot be encoded or decoded gives BadMessage") {
    const MixedBuilds rig;
    using enum Brittle::Step;
    for (const auto step : {EncodeAsk, DecodeAsk, EncodeReply, DecodeReply}) {
        CAPTURE(step);
        const RpcError error = checkFails(rig.old.ask(Brittle{step}), Errc::BadMessage,
                                          {"jobs.Brittle", "it cracked"});
        CHECK(error.mayHaveRun() == (step >= EncodeReply));
    }
    rig.checkUnharmed();
}

TEST_CASE("an appended field is skipped by an old reader, and keeps its default in a new one") {
    const MixedBuilds rig;
    const auto back = rig.old.askSync(v2::StartJob{{.cores = 4, .gpus = 7}, 42});
    CHECK(back.job == 42);
    CHECK(back.resources.cores == 4);
    CHECK(back.resources.gpus == v2::Resources().gpus);
}

TEST_CASE("a number too wide for the other build gives BadMessage, never a wrong value") {
    const MixedBuilds rig;
    checkFails(rig.old.ask(Resize<std::int64_t>{1LL << 40U}), Errc::BadMessage, {"jobs.Resize"});
    rig.checkUnharmed();
}

TEST_CASE("a message that the other build lacks gives a dead letter or UnknownMessage") {
    const MixedBuilds rig;
    rig.old.send(v2::Pause{});
    CHECK(!checkFails(rig.old.ask(v2::Drain{}), Errc::UnknownMessage, {"jobs.Drain"}).mayHaveRun());
    checkError(rig.client->deadLetters.first().reason, Errc::UnknownMessage, {"jobs.Pause"});
    rig.checkUnharmed();
    CHECK(rig.client->lostSends() == 1);
}

TEST_CASE("a request or reply over either side's limit gives TooLarge, and others survive") {
    constexpr std::size_t limit = 100'000;
    const Wiring wiring = eachRemoteWiring();
    const RpcEnvConfig strict{.maxMessageBytes = limit};
    for (const Setting& setting : {Setting{.server = strict, .client = RpcEnvConfig()},
                                   Setting{.server = {}, .client = strict}}) {
        const Rig rig(wiring, setting);
        const Future<std::string> survivor = rig.ref.ask(Query{});
        const Future<std::string> bloated = rig.ref.ask(Query{});
        const std::string tooLong(limit, 'x');
        const Phrases phrases{"maxMessageBytes", std::to_string(limit)};

        CHECK(!checkFails(rig.ref.ask(Echo{tooLong}), Errc::TooLarge, phrases).mayHaveRun());
        rig.ref.send(Note{tooLong});
        checkError(rig.client->deadLetters.first().reason, Errc::TooLarge, phrases);
        const auto contexts = rig.script.unanswered.await(2);
        contexts[1]->reply(tooLong);
        CHECK(checkFails(bloated, Errc::TooLarge, phrases).mayHaveRun());
        contexts[0]->reply("small");
        CHECK(survivor.get() == "small");
    }
}

TEST_CASE("a request of exactly the limit passes, and one byte more does not") {
    const Rig rig(eachRemoteWiring(),
                  {.server = {.maxMessageBytes = 1000}, .client = RpcEnvConfig()});
    std::string text(980, 'x');
    while (rig.ref.ask(Ack{text}).result()) {
        text += 'x';
    }
    checkFails(rig.ref.ask(Ack{text}), Errc::TooLarge, {"1001", "1000"});
}

TEST_CASE("every byte of a string arrives as it was") {
    const Rig rig(eachWiring());
    std::string bytes(256, '\0');
    std::iota(bytes.begin(), bytes.end(), '\0');
    CHECK(rig.ref.askSync(Echo{bytes}) == bytes);
}

TEST_CASE("envs with different serializers refuse each other by name") {
    const Diary events;
    const auto write = [=](const std::string& event, const Peer&) { events.add(event); };
    Wiring wiring = eachRemoteWiring();
    const auto server = wiring.makeEnv({.port = 0});
    const ActorRef actor = server->setUp("service", {.diary = events, .onNetwork = write});
    wiring.usesJson = !wiring.usesJson;
    const auto client = wiring.makeEnv();
    const auto refused = client->lazyRef(server->address(), "service").ask(Ack{}).result();
    REQUIRE(!refused);
    checkMentions(refused.error().what(), {"serializer", "cereal", "json"});
    CHECK(!refused.error().mayHaveRun());
    catchUp(actor);
    CHECK(events.size() == 0);
}

} // namespace support::wired::payloads
