// A server and a caller that are built twice: with today's library, and with a past release.
//
// So this file includes no other of the tests', and must compile with release 0.1.0. Put what needs
// a later API under `#ifndef NODE_IS_OLD`.
//
// To add a case: add its message to `Api`, a handler to `Server` and a step to `callAdditions`, and
// give the line that it prints in releases.py.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <future>
#include <iostream>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/vector.hpp>

#include <missive/missive.hpp>
#ifdef NODE_HAS_TLS
#include <missive/tls.hpp>
#endif

namespace node::release {

using namespace missive;

inline constexpr std::size_t serversLimit = std::size_t{8} << 20U;

struct Add {
    static constexpr auto wireName = "release.Add";
    std::uint64_t number = 0;
    void serialize(auto& ar) { ar(number); }
};

struct CountInOrder {
    static constexpr auto wireName = "release.CountInOrder";
    using Reply = std::uint64_t;
    void serialize(auto& /*ar*/) {}
};

struct Echo {
    static constexpr auto wireName = "release.Echo";
    using Reply = Echo;
    std::string text;
    std::vector<double> numbers{};
    std::map<std::string, std::optional<std::int32_t>> table{};
    void serialize(auto& ar) { ar(text, numbers, table); }
    bool operator==(const Echo&) const = default;
};

struct Fail {
    static constexpr auto wireName = "release.Fail";
    using Reply = void;
    bool throws = false; // otherwise the call context is dropped
    void serialize(auto& ar) { ar(throws); }
};

struct Stop {
    static constexpr auto wireName = "release.Stop";
    void serialize(auto& /*ar*/) {}
};

using ChildRef = RpcEndpointRef<Protocol<Echo, Stop>>;

struct Spawn {
    static constexpr auto wireName = "release.Spawn";
    using Reply = ChildRef;
    void serialize(auto& /*ar*/) {}
};

// The server asks `to` for an echo, and replies with it.
struct Relay {
    static constexpr auto wireName = "release.Relay";
    using Reply = std::string;
    ChildRef to;
    std::string text;
    void serialize(auto& ar) { ar(to, text); }
};

struct UnknownAsk {
    static constexpr auto wireName = "release.UnknownAsk";
    using Reply = void;
    void serialize(auto& /*ar*/) {}
};

struct UnknownSend {
    static constexpr auto wireName = "release.UnknownSend";
    void serialize(auto& /*ar*/) {}
};

struct Multiply {
    static constexpr auto wireName = "release.Multiply";
    using Reply = std::int64_t;
    std::int64_t factor = 0;
    std::shared_ptr<std::int64_t> first{};
    std::shared_ptr<std::int64_t> second{};
#ifdef NODE_IS_OLD
    void serialize(auto& ar) { ar(factor, first, second); }
#endif
};

// Each of two endpoints answers one with two, which have a hop less to go.
struct Ripple;
using RippleRef = RpcEndpointRef<Protocol<Ripple>>;

struct Ripple {
    static constexpr auto wireName = "release.Ripple";
    RippleRef from;
    std::int32_t hops = 0;
    std::string ballast{};
    void serialize(auto& ar) { ar(from, hops, ballast); }
};

using Api = Protocol<Add, CountInOrder, Echo, Fail, Stop, Spawn, Relay, Multiply, Ripple>;
using ServerRef = RpcEndpointRef<Api>;

struct Server : RpcEndpoint<Api> {
    void receive(Add add) { inOrder += add.number == inOrder ? 1 : 0; }
    std::uint64_t receive(CountInOrder /*count*/) const { return inOrder; }
    static Echo receive(Echo echo) { return echo; }
    static std::int64_t receive(const Multiply& m) { return m.factor * *m.first * *m.second; }
    static void receiveAndReply(Fail fail, RpcCallContext<void> /*context*/) {
        if (fail.throws) {
            throw std::runtime_error("out of paper");
        }
    }
    void receive(Stop /*stop*/) const { stop(); }
    ChildRef receive(Spawn /*spawn*/) const { return env().spawn<Server>(); }
    static void receiveAndReply(Relay relay, RpcCallContext<std::string> context) {
        relay.to.ask<Echo>(std::move(relay.text))
            .then([context = std::move(context)](const Result<Echo>& echo) mutable {
                context.reply(echo ? echo->text : echo.error().what());
            });
    }
    void receive(const Ripple& ripple) {
        for (int copy = 0; copy < 2 && ripple.hops > 0; ++copy) {
            ripple.from.send(Ripple{self(), ripple.hops - 1, ripple.ballast});
        }
        if (ripple.hops == 0 && --ripplesToEnd == 0) {
            drained->set_value();
        }
    }
    static void onError(const std::exception_ptr& /*error*/) {}

    int ripplesToEnd = 0;
    std::promise<void>* drained = nullptr;
    std::uint64_t inOrder = 0;
};

// Watches an endpoint, and then stops it.
struct Watcher : RpcEndpoint<Protocol<Stop>> {
    ChildRef watched;
    std::promise<Errc>* reason = nullptr;

    void onStart() const {
        watch(watched, [this](const RpcError& error) { reason->set_value(error.code()); });
        watched.send(Stop{});
    }
    void receive(Stop /*stop*/) const { stop(); }
};

void print(const char* step, const auto& outcome) {
    std::cout << std::boolalpha << step << ": " << outcome << '\n';
}

template <class R>
std::string outcomeOf(const Future<R>& future) {
    const Result<R> result = future.result();
    return std::string(result ? "ok" : errcName(result.error().code()));
}

inline void callWithValues(const ServerRef& server) {
    // More than a window's worth, so that credit must come back.
    for (std::uint64_t number = 0; number < 40'000; ++number) {
        server.send(Add{number});
    }
    print("sends in order", server.askSync(CountInOrder{}));

    Echo echo{"caf\xc3\xa9", {0.5, -1e300}, {{"some", -7}, {"none", std::nullopt}}};
    print("echo is equal", server.askSync(echo) == echo);
    for (std::size_t i = 0; echo.text.size() < serversLimit / 4; ++i) {
        echo.text += std::to_string(i);
    }
    print("echo in chunks is equal", server.askSync(echo) == echo);
}

inline void callWithFailures(const ServerRef& server) {
    const RpcError thrown = server.ask(Fail{true}).result().error();
    print("a handler throws", thrown.code());
    print("its text", thrown.cause());
    print("it may have run", thrown.mayHaveRun());
    print("no answer", outcomeOf(server.ask(Fail{false})));
    print("over the limit", outcomeOf(server.ask<Echo>(std::string(serversLimit, 'x'))));
}

// Messages whose meaning or support has changed since the release.
inline void callAdditions(const ServerRef& server) {
    const auto three = std::make_shared<std::int64_t>(3);
    const auto five = std::make_shared<std::int64_t>(5);
    print("an aggregate", server.askSync(Multiply{2, three, five}));
    print("one object twice", outcomeOf(server.ask(Multiply{2, three, three})));
}

template <class Env>
void callWithRefs(const Env& env, const ServerRef& server, std::promise<Errc>& watchEnded) {
    const ChildRef unnamed = env.template spawn<Server>();
    const ChildRef named = env.template setupEndpoint<Server>("named");
    const ChildRef child = server.askSync(Spawn{});
    print("the caller's unnamed ref", server.askSync(Relay{unnamed, "hello"}));
    print("the caller's named ref", server.askSync(Relay{named, "hello"}));
    print("the server's unnamed ref", child.askSync(Echo{"hello"}).text);
    print("that ref, sent home", server.askSync(Relay{child, "hello"}));
    print("its name is empty", child.name().empty());

    env.template spawn<Watcher>(child, &watchEnded);
    print("watch", watchEnded.get_future().get());
    print("an ask after the stop", outcomeOf(child.ask<Echo>("hello")));
}

// Fills the channels both ways, to twice their windows and more. A circle that no probe opens would
// take a second for each message.
template <class Env>
void callInCircle(const Env& env, const ServerRef& server, std::promise<void>& drained) {
    constexpr int hops = 11; // odd, so that they end here
    const RippleRef home = env.template spawn<Server>(1 << hops, &drained);
    server.send(Ripple{home, hops, std::string(std::size_t{32} << 10U, 'x')});
    print("a circle drains",
          drained.get_future().wait_for(std::chrono::seconds(60)) == std::future_status::ready);
}

template <Transport T>
void call(T transport, const std::string& uri, const std::string& fileUri,
          const std::string& copy) {
    std::promise<Errc> watchEnded;
    std::promise<Errc> deadLetter;
    std::promise<void> drained;
    const BasicRpcEnv<CerealSerializer, T> env(
        {.onDeadLetter = [&](const DeadLetter& dead) { deadLetter.set_value(dead.reason.code()); }},
        std::move(transport));
    const ServerRef server = env.template setupEndpointRefByURI<Api>(uri);
    const RpcAddress address = server.address();
    print("a wrong name", outcomeOf(env.template asyncSetupEndpointRef<Api>(address, "nobody")));

    callWithValues(server);
    callWithFailures(server);
    callWithRefs(env, server, watchEnded);
    callInCircle(env, server, drained);

    const auto stranger =
        env.template lazyEndpointRef<Protocol<UnknownAsk, UnknownSend>>(address, server.name());
    print("an unknown ask", outcomeOf(stranger.ask(UnknownAsk{})));
    stranger.send(UnknownSend{});
    print("an unknown send", deadLetter.get_future().get());

    print("a download", outcomeOf(env.download(fileUri, copy)));
    print("a missing file", outcomeOf(env.download(fileUri + "-not", copy + "-not")));
    callAdditions(server);
}

// Prints its own URI and the file's, and lives until its input ends.
template <Transport T>
void serve(T transport, const std::string& file) {
    const BasicRpcEnv<CerealSerializer, T> env({.port = 0, .maxMessageBytes = serversLimit},
                                               std::move(transport));
    std::cout << env.template setupEndpoint<Server>("server").uri() << ' '
              << env.fileServer().addFile(file) << '\n'
              << std::flush;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}

// The words are `serve TRANSPORT FILE` or `call TRANSPORT URI FILE_URI COPY`.
inline void play(const std::vector<std::string>& words) {
    const auto playOver = [&](auto transport) {
        words.at(0) == "serve" ? serve(std::move(transport), words.at(2))
                               : call(std::move(transport), words.at(2), words.at(3), words.at(4));
    };
#ifdef NODE_HAS_TLS
    if (words.at(1) == "tls") {
        playOver(TlsTransport({.secret = "a secret that both releases share"}));
        return;
    }
#endif
    playOver(TcpTransport());
}

} // namespace node::release
