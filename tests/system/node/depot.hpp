// The depot: an endpoint that clients can make hold memory, and the processes of a siege on it.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <iostream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "ledger.hpp"

namespace node {

inline constexpr std::size_t mib = std::size_t{1} << 20U;

struct Cargo {
    static constexpr auto wireName = "depot.Cargo";
    std::string bytes;
};

struct Order {
    static constexpr auto wireName = "depot.Order";
    using Reply = std::string;
    std::int64_t size = 0;
};

// The depot sends cargo to the ref until its env disconnects.
struct Subscribe {
    static constexpr auto wireName = "depot.Subscribe";
    missive::RpcEndpointRef<missive::Protocol<Cargo>> ref;
};

using DepotApi = missive::Protocol<Cargo, Order, Subscribe>;
using DepotRef = missive::RpcEndpointRef<DepotApi>;

class Depot : public missive::RpcEndpoint<DepotApi> {
public:
    // With a supplier, its replies are deferred.
    explicit Depot(missive::Duration timePerMib = {}, DepotRef supplier = {})
        : timePerMib_(timePerMib), supplier_(std::move(supplier)) {}

    missive::Task<> receive(Cargo cargo) {
        unloaded_ += std::max<std::size_t>(cargo.bytes.size(), 128);
        for (; unloaded_ >= mib; unloaded_ -= mib) {
            co_await delay(timePerMib_);
        }
    }

    void receiveAndReply(Order order, missive::RpcCallContext<std::string> context) const {
        if (!supplier_) {
            context.reply(std::string(static_cast<std::size_t>(order.size), 'x'));
            return;
        }
        supplier_.ask(order).then(
            [context = std::move(context)](missive::Result<std::string> goods) mutable {
                goods ? context.reply(*std::move(goods)) : context.sendFailure("no goods");
            });
    }

    void receive(Subscribe subscribe) {
        subscribers_.push_back(std::move(subscribe.ref));
        if (!std::exchange(isPublishing_, true)) {
            every(std::chrono::milliseconds(2), [this] {
                for (const auto& each : subscribers_) {
                    each.send(Cargo{std::string(mib / 8, 'x')});
                }
            });
        }
    }
    void onDisconnected(const missive::Peer& peer) {
        std::erase_if(subscribers_, [&](const auto& each) { return each.peer() == peer; });
    }

private:
    missive::Duration timePerMib_;
    DepotRef supplier_;
    std::size_t unloaded_ = 0;
    std::vector<missive::RpcEndpointRef<missive::Protocol<Cargo>>> subscribers_;
    bool isPublishing_ = false;
};

// The names are those that tests/system/soak/attackers.py uses.
inline void setUpDepots(const missive::RpcEnv& env, missive::Duration timePerMib) {
    for (int number = 0; number < 4; ++number) {
        env.setupEndpoint<Depot>("slow" + std::to_string(number), timePerMib);
    }
    env.setupEndpoint<Depot>("direct");
    env.setupEndpoint<Depot>("deferred", missive::Duration(), env.spawn<Depot>());
    env.setupEndpoint<Depot>("desk");
}

// Prints its port. The default bounds are divided by `scale`.
inline void serveDepots(std::size_t scale) {
    missive::RpcEnvConfig config{.port = 0, .shutdownTimeout = std::chrono::milliseconds(100)};
    config.maxMessageBytes /= scale;
    config.maxBytesPerPeer /= scale;
    config.maxBytesForAllPeers /= scale;
    config.mailboxBytes = std::max(config.mailboxBytes / scale, 4 * mib);
    const missive::RpcEnv env(config);
    setUpDepots(env, std::chrono::milliseconds(200));
    std::cout << env.address().port << '\n' << std::flush;
    awaitEndOfInput();
}

inline DepotRef depotAt(const missive::RpcEnv& env, const std::string& port,
                        const std::string& name) {
    return env.lazyEndpointRef<DepotApi>(missive::RpcAddress::fromUrl("127.0.0.1:" + port), name);
}

// Calls `step` again and again, until the input ends.
template <class Step>
void repeatUntilEndOfInput(const Step& step) {
    std::cout << "ready\n" << std::flush;
    std::atomic<bool> isOver = false;
    std::thread input([&] {
        awaitEndOfInput();
        isOver = true;
    });
    while (!isOver) {
        step();
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    input.join();
}

// So many envs, each sending as much as its windows allow.
inline void floodDepots(const std::string& port, std::size_t count) {
    std::deque<missive::RpcEnv> envs;
    std::vector<DepotRef> depots;
    while (envs.size() < count) {
        envs.emplace_back(missive::RpcEnvConfig{
            .threads = 1,
            .shutdownTimeout = {},
            .onDeadLetter = [](const missive::DeadLetter& /*letter*/) {},
            .mailboxBytes = 4 * mib,
        });
        depots.push_back(depotAt(envs.back(), port, "slow" + std::to_string(envs.size() % 4)));
    }
    const Cargo cargo{std::string(mib / 4, 'x')};
    repeatUntilEndOfInput([&] {
        for (const DepotRef& depot : depots) {
            static_cast<void>(depot.trySend(cargo));
        }
    });
}

// A client that behaves well: it asks for little, and every tenth time over a new connection.
// At the end it prints how often it asked, and its longest wait in milliseconds.
inline void visitDesk(const std::string& port) {
    const missive::RpcEnv regular({.threads = 1});
    int asks = 0;
    std::chrono::duration<double, std::milli> longest{};
    const auto visit = [&](const missive::RpcEnv& env) {
        const auto start = std::chrono::steady_clock::now();
        const auto goods = depotAt(env, port, "desk").ask(Order{1000}).result();
        require(goods && goods->size() == 1000, goods ? "a wrong reply" : goods.error().what());
        longest = std::max<decltype(longest)>(longest, std::chrono::steady_clock::now() - start);
    };
    repeatUntilEndOfInput(
        [&] { ++asks % 10 == 0 ? visit(missive::RpcEnv({.threads = 1})) : visit(regular); });
    std::cout << asks << ' ' << longest.count() << '\n';
}

} // namespace node
