// The messages and endpoints that missive's workloads share.
//
// Every message has a Pair's two numbers, fill() to make the rest, and digest() to check the rest.
// A sender makes one message, then renumbers and reuses it.
#pragma once

#include <string>
#include <utility>

#include <missive/endpoint.hpp>

#include "harness/checksum.hpp"
#include "harness/options.hpp"
#include "harness/scenarios.hpp"

namespace bench {

// Within a process, a message is two numbers.
struct Numbers {
    Count a = 0;
    Count b = 0;
    static Count digest() { return 0; }
    void fill(const Options& /*options*/) {}
};

struct Add : Numbers {
    using Reply = Count;
};

// Between processes, it has a payload too.
struct Parcel {
    static constexpr auto wireName = "bench.Parcel";
    Count a = 0;
    Count b = 0;
    std::string payload;
    Count digest() const { return bench::digest(payload); }
    void fill(const Options& options) { payload = makePayload(options.bytes); }
    void serialize(auto& archive) { archive(a, b, payload); }
};

struct Request : Parcel {
    static constexpr auto wireName = "bench.Request";
    using Reply = Count;
};

// Asks a Sink for its sum so far.
struct Collect {
    static constexpr auto wireName = "bench.Collect";
    using Reply = Count;
    void serialize(auto& /*archive*/) {}
};

// Tells an endpoint to begin its part of a batch.
struct Start {};

template <class... Messages>
using RefTo = missive::RpcEndpointRef<missive::Protocol<Messages...>>;

template <class... Messages>
using EndpointOf = missive::RpcEndpoint<missive::Protocol<Messages...>>;

template <class M>
M sampleOf(const Options& options) {
    M message;
    message.fill(options);
    return message;
}

template <class M>
const M& renumber(M& message, Pair pair) {
    message.a = pair.a;
    message.b = pair.b;
    return message;
}

Count answerTo(const auto& message) {
    return answer({.a = message.a, .b = message.b}, message.digest());
}

template <class M>
struct Adder : EndpointOf<M> {
    explicit Adder(Count steps = 0) : work(steps) {}

    Count receive(const M& message) const {
        return work > 0 ? afterWork(work, answerTo(message)) : answerTo(message);
    }

    Count work;
};

template <class... Messages>
struct Sink : EndpointOf<Collect, Messages...> {
    Count receive(Collect /*collect*/) { return std::exchange(sum, 0); }
    void receive(const auto& message) { sum += answerTo(message); }

    Count sum = 0;
};

} // namespace bench
