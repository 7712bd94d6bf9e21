// A coroutine handler asks several endpoints at once, and gathers their answers.
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

#include <missive/missive.hpp>

using namespace std::chrono_literals;

struct GetPrice {
    using Reply = int;
    std::string item;
};
using ShopApi = missive::Protocol<GetPrice>;

struct Shop : missive::RpcEndpoint<ShopApi> {
    int price = 0;

    void receiveAndReply(const GetPrice& request, missive::RpcCallContext<int> caller) const {
        price > 0 ? caller.reply(price) : caller.sendFailure("out of " + request.item);
    }
};

struct Compare {
    using Reply = std::string;
    std::string item;
};

struct Broker : missive::RpcEndpoint<missive::Protocol<Compare>> {
    std::vector<missive::RpcEndpointRef<ShopApi>> shops;
    int comparisons = 0;

    missive::Task<std::string> receive(const Compare& request) {
        std::vector<missive::Future<int>> asks;
        asks.reserve(shops.size());
        for (const auto& shop : shops) {
            asks.push_back(shop.ask(GetPrice{request.item}, 5s));
        }
        const std::vector<missive::Result<int>> prices = co_await missive::whenAll(std::move(asks));

        // The broker has handled nothing else meanwhile, so its members and `request` are intact.
        std::string report = "comparison " + std::to_string(++comparisons) + ", " + request.item;
        for (std::size_t i = 0; i < shops.size(); ++i) {
            report += "\n  " + shops[i].name() + ": " +
                      (prices[i] ? std::to_string(*prices[i]) : "no offer");
        }
        co_return report;
    }
};

int main() {
    const missive::RpcEnv env;
    const std::vector shops{env.setupEndpoint<Shop>("corner", 7), env.setupEndpoint<Shop>("kiosk"),
                            env.setupEndpoint<Shop>("market", 5)};
    const auto broker = env.spawn<Broker>(shops);
    std::cout << broker.askSync(Compare{"tea"}) << '\n';
}
