// A large message or reply delays only its own endpoint, and keeps its place.
#include <cstddef>
#include <stdexcept>
#include <string>

#include <missive/missive.hpp>

#include "support/machine.hpp"

namespace decoding_test {
using namespace support;
using namespace support::simulated;

// While a test has one of these, decoding a Bulk does not end before it says so.
struct SlowDecoding {
    SlowDecoding() { current = this; }
    SlowDecoding(const SlowDecoding&) = delete;
    SlowDecoding& operator=(const SlowDecoding&) = delete;
    ~SlowDecoding() { current = nullptr; }

    static inline const SlowDecoding* current = nullptr;
    Signal hasBegun;
    Signal mayEnd;
};

struct Bulk {
    std::string text{};

    void writeBytes(ByteBuffer& out) const { out.append(text); }
    void readBytes(Bytes in) {
        if (const SlowDecoding* const slow = SlowDecoding::current) {
            slow->hasBegun.raise();
            slow->mayEnd.await();
        }
        text = asText(in);
        if (text.starts_with('!')) {
            throw std::invalid_argument("it is malformed");
        }
    }
};

struct Put : Bulk {
    static constexpr auto wireName = "test.Put";
    using Reply = std::size_t;
};

struct Get {
    static constexpr auto wireName = "test.Get";
    using Reply = Bulk;
    std::size_t size = 0;
    char filler = 'x';
};

// Answered with itself.
struct Parcel {
    static constexpr auto wireName = "test.Parcel";
    using Reply = Parcel;
    ServiceRef ref{};
    std::string padding{};
};

using StoreApi = Protocol<Put, Get, Parcel>;

struct Store : RpcEndpoint<StoreApi> {
    static std::size_t receive(const Put& put) { return put.text.size(); }
    static Bulk receive(const Get& get) { return {std::string(get.size, get.filler)}; }
    static Parcel receive(Parcel parcel) { return parcel; }
};

TEST_CASE("while one peer's message is being decoded, another peer is answered") {
    for (const std::size_t size : {std::size_t{10}, 2 * kib, 40 * kib, mib}) {
        CAPTURE(size);
        const SlowDecoding slow;
        RpcEnv server({.port = 0});
        RpcEnv sender({});
        RpcEnv other({});
        server.setupEndpoint<Store>("store");
        server.setupEndpoint<Actor>("actor");

        const auto put = sender.lazyEndpointRef<StoreApi>(server.address(), "store")
                             .ask(Put{{std::string(size, 'x')}});
        slow.hasBegun.await();
        for (const RpcEnv* const env : {&other, &sender}) {
            CHECK(answers(env->lazyEndpointRef<ServiceApi>(server.address(), "actor")));
        }
        CHECK_FALSE(put.isReady());
        slow.mayEnd.raise();
        CHECK(put.get() == size);
    }
}

TEST_CASE("while a large reply is being decoded, the env's other endpoints answer") {
    const SlowDecoding slow;
    RpcEnv server({.port = 0});
    RpcEnv asker({.port = 0});
    server.setupEndpoint<Store>("store");
    asker.setupEndpoint<Actor>("actor");
    const auto store = asker.lazyEndpointRef<StoreApi>(server.address(), "store");

    const Diary diary;
    within(asker.spawn<Actor>(), [&](Actor&) {
        store.ask(Get{mib}).then(
            [=](const Result<Bulk>& bulk) { diary.add(std::to_string(bulk.value().text.size())); });
    });
    slow.hasBegun.await();
    CHECK(answers(server.lazyEndpointRef<ServiceApi>(asker.address(), "actor")));
    CHECK(diary.empty());
    slow.mayEnd.raise();
    CHECK(diary.first() == std::to_string(mib));
}

TEST_CASE("a large reply goes ahead of the disconnect that follows it") {
    for (const std::uint64_t seed : simSeeds(20)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Machine server(sim, "server");
        Machine client(sim, "client");
        const ServiceRef ref = client.refTo(server);
        server.onEcho = [&](Actor&, const Echo&) { server->shutdown(); };
        client.onNetwork = [&](const std::string& event, const Peer&) { client.diary.add(event); };
        client.onNote = [&](Actor& self, const Note&) {
            ref.ask(Echo{.padding = 200 * kib}).then([&](const Result<std::string>& reply) {
                self.write(reply && reply->size() == 200 * kib ? "reply" : "no reply");
            });
        };
        client.own.send(Note{});
        sim.advance(1s);
        CHECK(client.diary.text() == "connected, reply, disconnected");
    }
}

TEST_CASE("a reply that cannot be decoded fails its ask alone, whatever its size") {
    RpcEnv server({.port = 0});
    RpcEnv client({});
    server.setupEndpoint<Store>("store");
    const auto store = client.lazyEndpointRef<StoreApi>(server.address(), "store");
    for (const std::size_t size : {kib, mib}) {
        CHECK(checkFails(store.ask(Get{size, '!'}), Errc::BadMessage,
                         {"test.Get", store.uri(), "it is malformed"})
                  .mayHaveRun());
        CHECK(store.askSync(Get{size}).text.size() == size);
    }
    CHECK(client.metrics().asksFailed == 2);
}

TEST_CASE("the refs in a large reply are decoded too, even after its env has gone") {
    Future<Parcel> late;
    ServiceRef actor;
    {
        RpcEnv server({.port = 0});
        RpcEnv client({});
        server.setupEndpoint<Store>("store");
        server.setupEndpoint<Actor>("actor");
        actor = client.lazyEndpointRef<ServiceApi>(server.address(), "actor");
        const auto store = client.lazyEndpointRef<StoreApi>(server.address(), "store");
        const Parcel parcel{actor, std::string(mib, 'x')};
        CHECK(answers(store.askSync(parcel).ref));
        late = store.ask(parcel);
        eventually([&] { return late.isReady(); });
    }
    const Parcel parcel = late.get();
    CHECK(parcel.padding == std::string(mib, 'x'));
    CHECK(parcel.ref.uri() == actor.uri());
}

} // namespace decoding_test
