// The ledger: an endpoint whose every answer the asker can check.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include <cereal/types/string.hpp>

#include <missive/missive.hpp>

namespace node {

// A broken promise ends the process, which the script that started it notices.
inline void require(bool holds, std::string_view complaint) {
    if (!holds) {
        std::cerr << "node: " << complaint << '\n';
        std::_Exit(1);
    }
}

// Nodes live until their input ends, so none outlives its script.
inline void awaitEndOfInput() {
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}

inline std::uint64_t checksum(const std::string& bytes) {
    return std::hash<std::string>{}(bytes);
}

// One of a sender's numbered series.
struct Entry {
    static constexpr auto wireName = "ledger.Entry";
    std::uint64_t series = 0;
    std::uint64_t number = 0;
    std::string bytes;
    std::uint64_t sum = 0;
    void serialize(auto& ar) { ar(series, number, bytes, sum); }
};

struct Balance {
    std::uint64_t ledger = 0; // new at each start
    std::uint64_t entries = 0;
    void serialize(auto& ar) { ar(ledger, entries); }
};

// Takes a number of the series too, since asks and sends keep one order.
struct Audit {
    static constexpr auto wireName = "ledger.Audit";
    using Reply = Balance;
    std::uint64_t series = 0;
    std::uint64_t number = 0;
    void serialize(auto& ar) { ar(series, number); }
};

struct Echo {
    static constexpr auto wireName = "ledger.Echo";
    using Reply = std::string;
    std::string bytes;
    void serialize(auto& ar) { ar(bytes); }
};

using EchoRef = missive::RpcEndpointRef<missive::Protocol<Echo>>;

// An Echo that the ledger leaves to another endpoint.
struct Relay {
    static constexpr auto wireName = "ledger.Relay";
    using Reply = std::string;
    EchoRef to;
    std::string bytes;
    void serialize(auto& ar) { ar(to, bytes); }
};

struct AskForNeighbour {
    static constexpr auto wireName = "ledger.AskForNeighbour";
    using Reply = EchoRef;
    void serialize(auto& /*ar*/) {}
};

using LedgerApi = missive::Protocol<Entry, Audit, Echo, Relay, AskForNeighbour>;

class Ledger : public missive::RpcEndpoint<LedgerApi> {
public:
    explicit Ledger(EchoRef neighbour = {}) : neighbour_(std::move(neighbour)) {}

    void receive(const Entry& entry) {
        require(checksum(entry.bytes) == entry.sum, "a message arrived damaged");
        ++advance(entry.series, entry.number).entries;
    }
    Balance receive(Audit audit) {
        return {self().peer().id, advance(audit.series, audit.number).entries};
    }
    static std::string receive(Echo echo) { return std::move(echo.bytes); }
    static void receiveAndReply(Relay relay, missive::RpcCallContext<std::string> context) {
        relay.to.ask<Echo>(std::move(relay.bytes))
            .then([context = std::move(context)](missive::Result<std::string> echo) mutable {
                echo ? context.reply(*std::move(echo)) : context.sendFailure(echo.error().what());
            });
    }
    EchoRef receive(AskForNeighbour /*ask*/) const { return neighbour_; }

private:
    struct Series {
        std::uint64_t last = 0;
        std::uint64_t entries = 0;
    };

    Series& advance(std::uint64_t id, std::uint64_t number) {
        Series& series = series_[id];
        require(std::exchange(series.last, number) < number,
                "a message arrived twice, or out of order");
        return series;
    }

    EchoRef neighbour_;
    std::map<std::uint64_t, Series> series_;
};

} // namespace node
