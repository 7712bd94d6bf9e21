// The code of docs/tutorial.md: a counter, first in one env, then shared over the network.
#include <chrono>
#include <future>
#include <iostream>
#include <map>
#include <set>
#include <stdexcept>
#include <string>

#include <missive/missive.hpp>

using namespace std::chrono_literals;

struct Count {
    static constexpr auto wireName = "tally.Count";
    std::string word;
};
struct Total {
    static constexpr auto wireName = "tally.Total";
    using Reply = int;
    std::string word;
};

using SubscriberApi = missive::Protocol<Count>;

struct Subscribe {
    static constexpr auto wireName = "tally.Subscribe";
    using Reply = void;
    missive::RpcEndpointRef<SubscriberApi> subscriber;
};

using TallyApi = missive::Protocol<Count, Total, Subscribe>;

class Tally : public missive::RpcEndpoint<TallyApi> {
public:
    void receive(const Count& count) {
        ++totals_[count.word];
        for (const auto& subscriber : subscribers_) {
            subscriber.send(count);
        }
    }

    int receive(const Total& total) {
        if (total.word.empty()) {
            throw std::invalid_argument("which word?");
        }
        return totals_[total.word];
    }

    void receive(const Subscribe& request) {
        subscribers_.insert(request.subscriber);
        watch(request.subscriber, [this, gone = request.subscriber](const missive::RpcError&) {
            subscribers_.erase(gone);
        });
    }

    void onError(const std::exception_ptr& /*error*/) {} // the asker has been told

private:
    std::map<std::string, int> totals_;
    std::set<missive::RpcEndpointRef<SubscriberApi>> subscribers_;
};

class Echo : public missive::RpcEndpoint<SubscriberApi> {
public:
    Echo(missive::RpcEndpointRef<TallyApi> tally, std::promise<void>& done)
        : tally_(std::move(tally)), done_(done) {}

    missive::Task<> onStart() {
        co_await tally_.ask<Subscribe>(self());
        after(10ms, [this] { tally_.send(Count{"plum"}); });
    }

    missive::Task<> receive(Count count) {
        const int total = co_await tally_.ask<Total>(count.word);
        std::cout << count.word << ": " << total << '\n';
        done_.set_value();
    }

private:
    missive::RpcEndpointRef<TallyApi> tally_;
    std::promise<void>& done_;
};

int main() {
    missive::RpcEnv server({.name = "tally", .port = 0});
    auto tally = server.setupEndpoint<Tally>("tally");
    tally.send(Count{"pear"});
    tally.send(Count{"pear"});
    std::cout << "pear: " << tally.askSync(Total{"pear"}) << '\n';

    std::promise<void> done;
    missive::RpcEnv client;
    auto remote = client.setupEndpointRefByURI<TallyApi>(tally.uri(), {.keepTrying = true});

    const missive::Result<int> total = remote.ask(Total{""}, 5s).result();
    if (!total) {
        std::cout << total.error().code() << '\n';
    }

    client.spawn<Echo>(remote, done);
    done.get_future().wait();
}
