// A publisher with one subscriber that has stopped taking messages.
#include <chrono>
#include <iostream>
#include <vector>

#include <missive/missive.hpp>

using namespace std::chrono_literals;

struct News {};
struct Publish {};
struct CountSubscribers {
    using Reply = std::size_t;
};

struct Stuck : missive::RpcEndpoint<missive::Protocol<News>> {
    missive::Task<> receive(News /*news*/) const { co_await delay(24h); }
};

using Subscriber = missive::RpcEndpointRef<missive::Protocol<News>>;

struct Publisher : missive::RpcEndpoint<missive::Protocol<Publish, CountSubscribers>> {
    std::vector<Subscriber> subscribers;

    void receive(Publish /*publish*/) {
        std::erase_if(subscribers, [](const Subscriber& each) { return !each.trySend(News{}); });
    }
    std::size_t receive(CountSubscribers /*count*/) const { return subscribers.size(); }
};

int main() {
    const missive::RpcEnv env({.mailboxCapacity = 100});
    const auto publisher = env.spawn<Publisher>(std::vector<Subscriber>{env.spawn<Stuck>()});
    for (int count = 0; count < 1000; ++count) {
        publisher.send(Publish{});
    }
    std::cout << publisher.askSync(CountSubscribers{}) << " subscribers are left\n";
}
