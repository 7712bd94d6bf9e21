// Chameneos: a broker pairs creatures off. One of each pair tells the other its new colour.
#pragma once

#include <optional>
#include <utility>

#include "total.hpp"

namespace bench::actors {

struct Change {
    int colour = 0;
};

struct Meeting {
    RefTo<Change> partner;
    int colour = 0;
    Pair number;
};

struct Closed {};

struct Visit {
    RefTo<Change, Meeting, Closed> creature;
    int colour = 0;
};

struct Broker : EndpointOf<Visit> {
    explicit Broker(Count count) : meetings{.end = count} {}

    void receive(Visit visit) {
        if (meetings.isDone()) {
            visit.creature.send(Closed{});
        } else if (const std::optional<Visit> first = std::exchange(waiting, {})) {
            first->creature.send(Meeting{std::move(visit.creature), visit.colour, meetings.take()});
        } else {
            waiting = std::move(visit);
        }
    }

    Share meetings;
    std::optional<Visit> waiting;
};

struct Creature : EndpointOf<Change, Meeting, Closed> {
    Creature(RefTo<Visit> place, RefTo<Sum> target)
        : broker(std::move(place)), total(std::move(target)) {}

    void receive(Change change) {
        colour = change.colour;
        broker.send(Visit{self(), colour});
    }
    void receive(const Meeting& meeting) {
        sum += answer(meeting.number);
        const Change both{(6 - colour - meeting.colour) % 3}; // the third, unless they are alike
        meeting.partner.send(both);
        receive(both);
    }
    void receive(Closed /*closed*/) const { total.send(Sum{sum}); }

    RefTo<Visit> broker;
    RefTo<Sum> total;
    int colour = 0;
    Count sum = 0;
};

inline void chameneos(const missive::EnvHandle& env, Count endpoints, Count count,
                      const RefTo<Sum>& total) {
    const auto broker = env.spawn<Broker>(count);
    for (int creature = 0; creature < endpoints; ++creature) {
        env.spawn<Creature>(broker, total).send(Change{creature % 3});
    }
}

} // namespace bench::actors
