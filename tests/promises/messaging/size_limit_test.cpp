// Encoding stops once a message or a reply has passed maxMessageBytes, whatever the serializer.
#include <cstddef>
#include <exception>
#include <string>
#include <string_view>
#include <type_traits>

#include <cereal/types/string.hpp>

#include <missive/json.hpp>
#include <missive/missive.hpp>

#include "support/failures.hpp"

namespace size_limit_test {

using namespace missive;
using namespace support;

constexpr std::size_t limit = 100'000;
constexpr std::size_t pieceSize = 100;

// A thousand times the limit. It counts the pieces that were written.
struct Flood {
    static constexpr auto wireName = "test.Flood";
    using Reply = void;
    static constexpr std::size_t pieces = 1000 * limit / pieceSize;
    std::size_t* written = nullptr;

    void save(auto& ar) const {
        for (const std::string piece(pieceSize, 'x'); *written < pieces; ++*written) {
            ar(piece);
        }
    }
    void load(auto& /*ar*/) {}
};

struct AskForFlood {
    static constexpr auto wireName = "test.AskForFlood";
    using Reply = Flood;
    void serialize(auto& /*ar*/) {}
};

// One string. It notes whether the serializer got past it.
struct Text {
    static constexpr auto wireName = "test.Text";
    using Reply = void;
    std::string text;
    bool* wasWritten = nullptr;

    void save(auto& ar) const {
        ar(text);
        *wasWritten = true;
    }
    void load(auto& ar) { ar(text); }
};

using Api = Protocol<Flood, AskForFlood, Text>;

struct Sink : RpcEndpoint<Api> {
    std::size_t* written = nullptr;

    static void receive(const Flood& /*flood*/) {}
    static void receive(const Text& /*text*/) {}
    Flood receive(AskForFlood /*ask*/) const { return {written}; }
};

// A user's serializer with two awkward habits: it writes from a destructor, and it swallows
// exceptions, as a std::ostream does.
struct Bracketing {
    static constexpr std::string_view name = "bracketing";

    struct Brackets {
        ByteBuffer& out;
        ~Brackets() { out.append(std::string(10 * pieceSize, ']')); }
    };

    template <class T>
    static void encode(const T& value, ByteBuffer& out) {
        if constexpr (!std::is_empty_v<T>) {
            try {
                const Brackets brackets{out};
                const auto write = [&](const std::string& text) { out.append(text); };
                value.save(write);
            } catch (const std::exception&) {
                out.truncate(out.size() - 1);
            }
        }
    }
    static void decode(Bytes /*in*/, auto& /*value*/, const DecodeLimits& /*limits*/) {}
};

template <class S>
struct Pair {
    Pair(std::size_t serversLimit, std::size_t clientsLimit)
        : server({.port = 0, .maxMessageBytes = serversLimit}),
          client({.maxMessageBytes = clientsLimit}) {
        server.template setupEndpoint<Sink>("sink", &written);
        sink = client.template setupEndpointRef<Api>(server.address(), "sink");
    }

    void checkUnharmed() const {
        bool wasWritten = false;
        CHECK(outcomeOf(sink.ask(Text{"small", &wasWritten}).result()) == "ok");
    }

    std::size_t written = 0;
    BasicRpcEnv<S, TcpTransport> server;
    BasicRpcEnv<S, TcpTransport> client;
    RpcEndpointRef<Api> sink;
};

// A buffer that is reused may be up to twice the size that was asked for.
constexpr std::size_t mostPieces = 3 * limit / pieceSize;

TEST_CASE_TEMPLATE("a message that goes on and on is stopped near the limit", S, CerealSerializer,
                   JsonSerializer, Bracketing) {
    const Pair<S> pair(limit, limit);
    std::size_t written = 0;
    const auto flooded = pair.sink.ask(Flood{&written});
    CHECK(!checkFails(flooded, Errc::TooLarge, {"sender's", std::to_string(limit)}).mayHaveRun());
    CHECK(written < mostPieces);
    pair.checkUnharmed();
}

TEST_CASE_TEMPLATE("a reply that goes on and on is stopped near the lower of the two limits", S,
                   CerealSerializer, JsonSerializer, Bracketing) {
    for (const bool isAskersLower : {false, true}) {
        const std::size_t higher = RpcEnvConfig().maxMessageBytes;
        Pair<S> pair(isAskersLower ? higher : limit, isAskersLower ? limit : higher);
        const Phrases phrases{isAskersLower ? "asker's" : "sender's", std::to_string(limit)};
        CHECK(checkFails(pair.sink.ask(AskForFlood{}), Errc::TooLarge, phrases).mayHaveRun());
        pair.checkUnharmed();
        pair.server.shutdown();
        pair.server.awaitTermination();
        CHECK(pair.written < mostPieces);
    }
}

TEST_CASE_TEMPLATE("a huge string is refused without being copied", S, CerealSerializer,
                   JsonSerializer, Bracketing) {
    const Pair<S> pair(limit, limit);
    bool wasWritten = false;
    checkFails(pair.sink.ask(Text{std::string(100 * limit, 'x'), &wasWritten}), Errc::TooLarge);
    CHECK(!wasWritten);
    pair.checkUnharmed();
}

} // namespace size_limit_test
