// The kinds of type that may be a message, and handles that are empty.
#include "support/observed_env.hpp"

namespace message_kinds_test {
// Stands for a type from another library.
struct Foreign {
    std::int32_t first = 0;
    std::int32_t second = 0;
};
void serialize(auto& ar, Foreign& pair) {
    ar(pair.first, pair.second);
}
} // namespace message_kinds_test

template <>
struct missive::MessageTraits<message_kinds_test::Foreign> {
    static constexpr auto wireName = "test.Foreign";
    using Reply = std::int32_t;
};

namespace message_kinds_test {

using namespace missive;
using namespace support;
using namespace std::chrono_literals;

// Two protocols that hold refs to each other, listed before their messages are defined.
struct Serve;
struct Return;
using ServerRef = RpcEndpointRef<Protocol<Serve>>;
using ReturnerRef = RpcEndpointRef<Protocol<Return>>;

struct Serve {
    static constexpr auto wireName = "test.Serve";
    ReturnerRef opponent;
    int strokes = 0;
    void serialize(auto& ar) { ar(opponent, strokes); }
};

struct Return {
    static constexpr auto wireName = "test.Return";
    ServerRef opponent;
    int strokes = 0;
    void serialize(auto& ar) { ar(opponent, strokes); }
};

struct Player : RpcEndpoint<Protocol<Serve, Return>> {
    Signal finished;

    void receive(const Serve& ball) const { ball.opponent.send(Return{self(), ball.strokes + 1}); }
    void receive(const Return& ball) const {
        ball.strokes < 10 ? ball.opponent.send(Serve{self(), ball.strokes + 1}) : finished.raise();
    }
};

TEST_CASE("protocols of forward-declared messages hold refs to each other") {
    const ObservedEnv home({.port = 0});
    const ObservedEnv away;
    const Signal finished;
    home.setupEndpoint<Player>("player");
    away.lazyEndpointRef<Protocol<Serve>>(home.address(), "player")
        .send(Serve{away.spawn<Player>(finished)});
    finished.await();
}

struct Parcel {
    using Reply = std::unique_ptr<int>;
    std::unique_ptr<int> content;
};

struct Courier : RpcEndpoint<Protocol<Parcel, Foreign>> {
    static std::unique_ptr<int> receive(Parcel parcel) { return std::move(parcel.content); }
    static std::int32_t receive(const Foreign& pair) { return pair.first + pair.second; }
};

TEST_CASE("a move-only message and its reply are handed over, not copied") {
    const ObservedEnv env;
    auto content = std::make_unique<int>(7);
    const int* const address = content.get();
    CHECK(env.spawn<Courier>().askSync(Parcel{std::move(content)}).get() == address);
}

TEST_CASE("traits make a foreign type travel, beside a message that cannot") {
    const ObservedEnv server({.port = 0});
    const ObservedEnv client;
    server.setupEndpoint<Courier>("courier");
    const auto courier = client.setupEndpointRef<Protocol<Foreign>>(server.address(), "courier");
    CHECK(courier.askSync(Foreign{1, 2}) == 3);
    CHECK(courier.ask<Foreign>(3, 4).get() == 7);
}

TEST_CASE("a named message is copied, and stays as it was") {
    const ObservedEnv env;
    const ActorRef actor = env.actor();
    Echo echo{"long enough to live on the heap"};
    CHECK(actor.askSync(echo) == "long enough to live on the heap");
    CHECK(echo.text == "long enough to live on the heap");
}

TEST_CASE("empty handles say so, and never crash") {
    const ServiceRef empty;
    CHECK(!empty);
    CHECK(empty == ServiceRef());
    CHECK(empty.name().empty());
    checkFails([&] { empty.send(Note{}); }, Errc::InvalidAddress, {"empty"});
    checkFails([&] { catchUp(empty); }, Errc::InvalidAddress, {"empty"});
    Future<int>().abort();
    CHECK_THROWS_AS(Future<int>().get(), std::logic_error);
    CHECK_THROWS_AS(Context().reply(""), std::logic_error);
}

TEST_CASE("a local lookup with the wrong protocol gives UnknownMessage, as a remote one does") {
    const ObservedEnv env({.port = 0});
    const ActorRef actor = env.actor("service", {});
    const auto mistaken = env.setupEndpointRefByURI<Protocol<Foreign>>(actor.uri());
    checkFails(mistaken.ask(Foreign{}), Errc::UnknownMessage, {"test.Foreign"});
    catchUp(actor);
}

} // namespace message_kinds_test
