// A member of the soak: it keeps a ledger, and loads and checks those of the others.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "depot.hpp"
#include "ledger.hpp"

namespace node {

// What one member has done to one other.
struct Counts {
    std::atomic<std::uint64_t> goodRounds{0};
    std::atomic<std::uint64_t> badRounds{0};
    std::atomic<std::uint64_t> sends{0};
    std::atomic<std::uint64_t> asks{0};
    std::atomic<std::uint64_t> deadLetters{0};
};

struct Orders {
    std::atomic<bool> floods{false};
    std::atomic<bool> stops{false};
};

class Customer {
public:
    Customer(missive::RpcEndpointRef<LedgerApi> ledger, EchoRef home, Counts& counts)
        : ledger_(std::move(ledger)), home_(std::move(home)), counts_(counts) {}

    void run(const Orders& orders) {
        while (!orders.stops) {
            const bool floods = orders.floods;
            sendEntries(floods ? 4096 : 16);
            const bool wereEchoed = askEchoes(floods ? 128 : 4);
            ++(audit() && wereEchoed ? counts_.goodRounds : counts_.badRounds);
            if (!floods) {
                std::this_thread::sleep_for(std::chrono::milliseconds(5));
            }
        }
    }

private:
    struct Audited {
        Balance balance;
        std::uint64_t sends = 0;
        std::uint64_t deadLetters = 0;
    };

    // Mostly small, and now and then of one chunk or of several.
    std::string someBytes() {
        const std::size_t most = random_() % 256 == 0 ? 600'000 : 200;
        return std::to_string(random_()) + std::string(random_() % most, 'x');
    }

    void sendEntries(int count) {
        for (; count > 0; --count, ++counts_.sends) {
            Entry entry{series_, ++number_, someBytes()};
            entry.sum = checksum(entry.bytes);
            ledger_.send(entry);
        }
    }

    bool askEchoes(int count) {
        std::vector<std::pair<std::string, missive::Future<std::string>>> asked;
        for (; count > 0; --count, ++counts_.asks) {
            const std::string bytes = someBytes();
            asked.emplace_back(bytes, count % 4 == 0 ? ledger_.ask<Relay>(home_, bytes)
                                                     : ledger_.ask<Echo>(bytes));
        }
        bool wereEchoed = true;
        for (const auto& [bytes, future] : asked) {
            const auto echo = future.result();
            require(!echo || *echo == bytes, "an ask got a wrong reply");
            wereEchoed &= succeeded(echo);
        }
        return wereEchoed;
    }

    // What one ledger has missed since the last audit must have been reported here.
    bool audit() {
        ++counts_.asks;
        const auto balance = ledger_.ask(Audit{series_, ++number_}).result();
        if (!succeeded(balance)) {
            return false;
        }
        const Audited now{*balance, counts_.sends, counts_.deadLetters};
        if (now.balance.ledger == last_.balance.ledger) {
            const std::uint64_t arrived = now.balance.entries - last_.balance.entries;
            require(arrived + (now.deadLetters - last_.deadLetters) >= now.sends - last_.sends,
                    "sends were lost in silence");
        }
        last_ = now;
        return true;
    }

    // Every fault of the soak is noticed long before askTimeout, so a Timeout is a hang.
    template <class R>
    static bool succeeded(const missive::Result<R>& result) {
        using enum missive::Errc;
        if (!result) {
            const missive::Errc code = result.error().code();
            const bool isFromRelay = code == HandlerFailed || code == NoReply;
            const bool isFromSiege =
                code == Overloaded &&
                std::string_view(result.error().cause()).find("maxBytes") != std::string_view::npos;
            require(code == Unreachable || code == ConnectionLost || code == EnvStopped ||
                        code == EndpointStopped || isFromRelay || isFromSiege,
                    result.error().what());
        }
        return static_cast<bool>(result);
    }

    missive::RpcEndpointRef<LedgerApi> ledger_;
    EchoRef home_;
    Counts& counts_;
    std::mt19937_64 random_{std::random_device()()};
    std::uint64_t series_ = random_();
    std::uint64_t number_ = 0;
    Audited last_;
};

inline void printStatus(const missive::RpcEnv& env, const std::map<std::string, Counts>& peers) {
    std::cout << R"({"connections": )" << env.metrics().connections << R"(, "peers": {)";
    const char* separator = "";
    for (const auto& [port, counts] : peers) {
        std::cout << std::exchange(separator, ", ") << '"' << port << R"(": {"good rounds": )"
                  << counts.goodRounds << R"(, "bad rounds": )" << counts.badRounds
                  << R"(, "sends": )" << counts.sends << R"(, "asks": )" << counts.asks
                  << R"(, "dead letters": )" << counts.deadLetters << '}';
    }
    std::cout << "}}\n" << std::flush;
}

// Answers each line of input with its status in JSON. It floods while the last line was "flood".
inline void soak(std::optional<int> ownPort, const std::vector<std::string>& ports) {
    using namespace std::chrono_literals;
    std::map<std::string, Counts> peers;
    for (const std::string& port : ports) {
        peers[port];
    }
    missive::RpcEnv env({
        .port = ownPort,
        .askTimeout = 60s,
        .sendTimeout = 60s,
        .heartbeatTimeout = 600ms,
        .mailboxCapacity = 1024, // so that a flood meets back-pressure
        .maxMessageBytes = 2 * mib,
        .onDeadLetter =
            [&](const missive::DeadLetter& letter) {
                const std::string port = letter.target.substr(letter.target.rfind(':') + 1);
                if (!letter.target.ends_with("://stuck")) { // the subscriber of attackers.py
                    peers.at(port).deadLetters += letter.count;
                }
            },
        .onLog =
            [](missive::LogLevel /*level*/, std::string_view line) {
                for (const char* alarming : {"broke the protocol", "cannot be decoded", "threw"}) {
                    require(line.find(alarming) == std::string_view::npos, line);
                }
            },
        .deferAccept = true,
        .connectTimeout = 2s,
        .maxReconnectDelay = 100ms,
        .maxBytesPerPeer = 16 * mib,
        .maxBytesForAllPeers = 64 * mib,
    });
    const EchoRef home = env.setupEndpoint<Ledger>("ledger");
    setUpDepots(env, 10ms);
    env.startAccepting();

    Orders orders;
    std::vector<std::thread> customers;
    customers.reserve(peers.size());
    for (auto& [port, counts] : peers) {
        const auto address = missive::RpcAddress::fromUrl("127.0.0.1:" + port);
        customers.emplace_back(
            &Customer::run,
            Customer(env.lazyEndpointRef<LedgerApi>(address, "ledger"), home, counts),
            std::cref(orders));
    }
    for (std::string line; std::getline(std::cin, line);) {
        orders.floods = line == "flood";
        printStatus(env, peers);
    }
    orders.stops = true;
    env.shutdown();
    for (std::thread& customer : customers) {
        customer.join();
    }
}

} // namespace node
