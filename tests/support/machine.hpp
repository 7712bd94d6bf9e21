// Machine: a node of the simulator with an actor on it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <numeric>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <missive/testing.hpp>

#include "support/actor.hpp"

namespace support::simulated {

using namespace missive;
using namespace std::chrono_literals;

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = kib * kib;
inline constexpr int port = 7077;

// A base of its own, so that it is built before the node starts and outlives its shutdown.
struct MachineRecords : SharedScript, Reports {
    ServiceRef own;
};

// A node that sets up an actor named "actor" at each start, and keeps its records across them.
struct Machine : MachineRecords, SimNode {
    Machine(Simulator& sim, std::string_view host, RpcEnvConfig config = {.port = port})
        : SimNode(sim, host, hookedInto(std::move(config)), [this](SimEnv& env) {
              own = env.setupEndpoint<SuspendingActor>("actor", static_cast<SharedScript*>(this));
          }) {}

    ServiceRef spawn(SharedScript& script) const {
        return (*this)->spawn<SuspendingActor>(&script);
    }
    ServiceRef setUp(std::string_view name, SharedScript& script) const {
        return (*this)->setupEndpoint<SuspendingActor>(name, &script);
    }

    ServiceRef refAt(std::string host, std::string_view name = "actor") const {
        return (*this)->lazyEndpointRef<ServiceApi>({std::move(host), port}, name);
    }
    ServiceRef refTo(const SimNode& other, std::string_view name = "actor") const {
        return refAt(other.host(), name);
    }
};

inline std::vector<int> upTo(int count) {
    std::vector<int> numbers(static_cast<std::size_t>(count));
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

inline void sendNotes(const ServiceRef& to, int count, std::size_t size = 0) {
    for (int number = 0; number < count; ++number) {
        to.send(Note{.text = std::string(size, 'x'), .number = number});
    }
}

inline bool answers(const ServiceRef& ref) {
    return static_cast<bool>(ref.ask(Echo{.number = -1}).result());
}

inline RpcError errorOf(const Future<std::string>& future) {
    const Result<std::string> result = future.result();
    REQUIRE_FALSE(static_cast<bool>(result));
    return result.error();
}

} // namespace support::simulated
