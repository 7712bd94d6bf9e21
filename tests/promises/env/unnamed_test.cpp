// A peer reaches an unnamed endpoint only if it was given the ref.
#include "support/observed_env.hpp"

namespace unnamed_test {

using namespace missive;
using namespace support;

// Peers can reach an endpoint once its ref has been written into a message.
std::string exposedName(const ServiceRef& ref) {
    encodeRef<CerealSerializer>(ref);
    return RpcEndpointAddress::fromUrl(ref.uri()).name;
}

TEST_CASE("a peer that holds one unnamed endpoint's ref cannot count its way to the next") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    const std::string given = exposedName(server.actor());
    const Script script;
    exposedName(server.actor(script));
    catchUp(client.lazyEndpointRef<ServiceApi>(server.address(), given));

    for (std::size_t at = 0; at < given.size(); ++at) {
        std::string guess = given;
        ++guess[at];
        checkFails(client.lazyEndpointRef<ServiceApi>(server.address(), guess).ask(Ack{}),
                   guess.starts_with("~unnamed-") ? Errc::EndpointStopped : Errc::EndpointNotFound);
    }
    CHECK(script.diary.size() == 0);
}

TEST_CASE("the names of unnamed endpoints differ in most places, within an env and between two") {
    const ObservedEnv env;
    const std::string name = exposedName(env.actor());
    for (const std::string& other :
         {exposedName(env.actor()), exposedName(ObservedEnv().actor())}) {
        REQUIRE(other.size() == name.size());
        int differences = 0;
        for (std::size_t at = 0; at < name.size(); ++at) {
            differences += name[at] != other[at] ? 1 : 0;
        }
        CHECK(differences >= 16); // of 32 random digits; fewer come once in 10^12 runs
    }
}

TEST_CASE("an error that is passed on to a peer does not give away an unnamed endpoint") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    const ActorRef backend = server.actor(
        {.onQuery = [](const std::string&, Context context) { context.sendFailure("no"); }});
    const std::string name = exposedName(backend);
    const auto forward = [=](const std::string& text, Context context) {
        context.sendFailure(backend.ask(Query{text}).result().error().what());
    };
    const auto front =
        client.setupEndpointRefByURI<ServiceApi>(server.actor("front", {.onQuery = forward}).uri());
    const RpcError error = checkFails(front.ask(Query{}), Errc::HandlerFailed, {"~unnamed-"});
    CHECK(!mentions(error.what(), name));
}

} // namespace unnamed_test
