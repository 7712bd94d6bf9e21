// What an add-on builds on: AnyEnv, and messages that write their own bytes.
#include <stdexcept>
#include <string>

#include <doctest/doctest.h>

#include <missive/missive.hpp>

#include "support/failures.hpp"

namespace any_env_test {

using missive::AnyEnv;
using missive::Errc;
using missive::RpcEnv;

struct Shout {
    static constexpr auto wireName = "test.Shout";
    using Reply = Shout;
    std::string text;

    void writeBytes(missive::ByteBuffer& out) const { out.append(text); }
    void readBytes(missive::Bytes in) {
        if (in.empty()) {
            throw std::invalid_argument("it is silent");
        }
        text = missive::asText(in);
    }
};

// The message writes its own bytes, and the serializer those of the reply.
struct Measure : Shout {
    static constexpr auto wireName = "test.Measure";
    using Reply = int;
};

template <class P>
struct Canyon : missive::RpcEndpoint<P> {
    static Shout receive(const Shout& shout) { return {shout.text + "!"}; }
    static int receive(const Measure& measure) { return static_cast<int>(measure.text.size()); }
};

using ShoutApi = missive::Protocol<Shout>;

TEST_CASE("an add-on sets up and reaches endpoints without knowing the serializer") {
    const RpcEnv server({.port = 0});
    const RpcEnv client;
    static_cast<const AnyEnv&>(server).setupEndpoint<Canyon<ShoutApi>>("canyon");
    const auto canyon =
        static_cast<const AnyEnv&>(client).lazyEndpointRef<ShoutApi>(server.address(), "canyon");
    CHECK(canyon.askSync(Shout{"hey"}).text == "hey!");
    support::checkFails(canyon.ask(Shout{}), Errc::BadMessage, {"it is silent"});
    CHECK(canyon.askSync(Shout{"again"}).text == "again!");
}

TEST_CASE("types that write their own bytes mix with those that the serializer writes") {
    using Api = missive::Protocol<Shout, Measure>;
    const RpcEnv server({.port = 0});
    const RpcEnv client;
    server.setupEndpoint<Canyon<Api>>("canyon");
    const auto canyon = client.lazyEndpointRef<Api>(server.address(), "canyon");
    CHECK(canyon.askSync(Measure{{"four"}}) == 4);
    CHECK(canyon.askSync(Shout{"hey"}).text == "hey!");
}

TEST_CASE("an env tells its settings, and its handle outlives it") {
    const missive::EnvHandle handle = [] {
        const RpcEnv env({.maxMessageBytes = 12'345});
        CHECK(env.config().maxMessageBytes == 12'345);
        CHECK(env.hasWorkers());
        CHECK_FALSE(env.handle().isStopping());
        return env.handle();
    }();
    CHECK(handle.isStopping());
    CHECK_FALSE(handle.isInherited());
}

} // namespace any_env_test
