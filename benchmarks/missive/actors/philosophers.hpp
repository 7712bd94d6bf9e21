// Philosophers: each asks the arbiter for its two forks, again and again until it gets them.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "total.hpp"

namespace bench::actors {

struct Verdict {
    bool mayEat = false;
};

struct Hungry {
    RefTo<Verdict> philosopher;
    std::size_t seat = 0;
};

struct Fed {
    std::size_t seat = 0;
};

struct Arbiter : EndpointOf<Hungry, Fed> {
    explicit Arbiter(Count seats) : isTaken(seats) {}

    void receive(const Hungry& hungry) {
        const bool mayEat = !isTaken[hungry.seat] && !isTaken[rightOf(hungry.seat)];
        if (mayEat) {
            isTaken[hungry.seat] = isTaken[rightOf(hungry.seat)] = true;
        }
        hungry.philosopher.send(Verdict{mayEat});
    }
    void receive(Fed fed) { isTaken[fed.seat] = isTaken[rightOf(fed.seat)] = false; }
    std::size_t rightOf(std::size_t seat) const { return (seat + 1) % isTaken.size(); }

    std::vector<bool> isTaken;
};

struct Philosopher : EndpointOf<Verdict> {
    Philosopher(Share share, RefTo<Hungry, Fed> table, RefTo<Sum> target)
        : meals(share), arbiter(std::move(table)), total(std::move(target)) {}

    void receive(Verdict verdict) {
        if (verdict.mayEat) {
            meals.sum += answer(meals.take());
            arbiter.send(Fed{seat});
        }
        meals.isDone() ? total.send(Sum{meals.sum}) : arbiter.send(Hungry{self(), seat});
    }

    Share meals;
    RefTo<Hungry, Fed> arbiter;
    RefTo<Sum> total;
    std::size_t seat = meals.next;
};

inline void philosophers(const missive::EnvHandle& env, Count endpoints, Count count,
                         const RefTo<Sum>& total) {
    const auto arbiter = env.spawn<Arbiter>(endpoints);
    for (Count seat = 0; seat < endpoints; ++seat) {
        env.spawn<Philosopher>(Share{seat, endpoints, count}, arbiter, total).send(Verdict{});
    }
}

} // namespace bench::actors
