// Big: every endpoint pings a random other, and the next one when that has answered.
#pragma once

#include <algorithm>
#include <cstddef>
#include <random>
#include <utility>
#include <vector>

#include "total.hpp"

namespace bench::actors {

struct Ping {
    Pair pair;
    std::size_t from = 0;
};

struct Everybody {
    std::vector<RefTo<Ping, Sum>> refs;
};

struct Pinger : EndpointOf<Everybody, Ping, Sum> {
    Pinger(Share pings, RefTo<Sum> target) : share(pings), total(std::move(target)) {}

    void receive(Everybody everybody) {
        all = std::move(everybody.refs);
        for (const Ping& ping : early) {
            receive(ping);
        }
        receive(Sum{});
    }
    void receive(Ping ping) {
        all.empty() ? early.push_back(ping) : all[ping.from].send(Sum{answer(ping.pair)});
    }
    void receive(Sum pong) {
        share.sum += pong.value;
        if (share.isDone()) {
            total.send(Sum{share.sum});
        } else {
            const std::size_t other = place + 1 + (random() % std::max(all.size() - 1, 1UL));
            all[other % all.size()].send(Ping{.pair = share.take(), .from = place});
        }
    }

    Share share;
    RefTo<Sum> total;
    std::size_t place = share.next;
    std::minstd_rand random{place + 1};
    std::vector<RefTo<Ping, Sum>> all;
    std::vector<Ping> early; // from those that were started first
};

inline void big(const missive::EnvHandle& env, Count endpoints, Count count,
                const RefTo<Sum>& total) {
    std::vector<RefTo<Everybody, Ping, Sum>> pingers(endpoints);
    for (Count place = 0; place < endpoints; ++place) {
        pingers[place] = env.spawn<Pinger>(Share{place, endpoints, count}, total);
    }
    for (const auto& pinger : pingers) {
        pinger.send(Everybody{{pingers.begin(), pingers.end()}});
    }
}

} // namespace bench::actors
