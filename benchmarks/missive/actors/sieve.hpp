// Sieve: the odd numbers from 3 on pass a growing line of filters, until one divides or keeps them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "total.hpp"

namespace bench::actors {

struct Filter : EndpointOf<Pair, Sum> {
    static constexpr std::size_t mostPrimes = 1000;

    explicit Filter(RefTo<Sum> target) : total(std::move(target)) {}

    void receive(Pair pair) {
        const Count number = pair.b + 2;
        if (std::ranges::any_of(primes, [&](Count prime) { return number % prime == 0; })) {
            sum += answer(pair);
        } else if (primes.size() < mostPrimes) {
            sum += answer(pair);
            primes.push_back(number);
        } else {
            if (!next) {
                next = env().spawn<Filter>(total);
            }
            next->send(pair);
        }
    }
    void receive(Sum before) const {
        const Sum after{before.value + sum};
        next ? next->send(after) : total.send(after);
    }

    RefTo<Sum> total;
    std::optional<RefTo<Pair, Sum>> next;
    std::vector<Count> primes;
    Count sum = 0;
};

inline void sieve(const missive::EnvHandle& env, Count /*endpoints*/, Count count,
                  const RefTo<Sum>& total) {
    const auto first = env.spawn<Filter>(total);
    for (Count index = 0; index < count; ++index) {
        first.send(pairFor(index));
    }
    first.send(Sum{});
}

} // namespace bench::actors
