// Fibonacci and Skynet: a tree with an endpoint for each node, and a number for each leaf.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "total.hpp"

namespace bench::actors {

struct Leaves {
    Count first = 0;
    Count count = 0;
};

// How many of a node's leaves go to each child. The last child gets the rest.
using Split = Count (*)(Count leaves);

// The golden ratio cuts a Fibonacci number into the two before it.
inline Count fibonacci(Count leaves) {
    return std::llround(static_cast<double>(leaves) / std::numbers::phi);
}
inline Count skynet(Count leaves) {
    return (leaves + 9) / 10;
}

struct Node : EndpointOf<Leaves, Sum> {
    Node(Split rule, RefTo<Sum> above) : split(rule), parent(std::move(above)) {}

    void receive(Leaves leaves) {
        if (leaves.count == 1) {
            report(answer(pairFor(leaves.first)));
            return;
        }
        const Count each = split(leaves.count);
        for (Count given = 0; given < leaves.count; given += each, ++missing) {
            env()
                .spawn<Node>(split, self())
                .send(Leaves{leaves.first + given, std::min(each, leaves.count - given)});
        }
    }
    void receive(Sum part) {
        sum += part.value;
        if (--missing == 0) {
            report(sum);
        }
    }
    void report(Count value) const {
        parent.send(Sum{value});
        stop();
    }

    Split split;
    RefTo<Sum> parent;
    Count missing = 0;
    Count sum = 0;
};

template <Split split>
void tree(const missive::EnvHandle& env, Count /*endpoints*/, Count count,
          const RefTo<Sum>& total) {
    env.spawn<Node>(split, total).send(Leaves{.count = count});
}

} // namespace bench::actors
