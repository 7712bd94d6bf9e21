// Arrival: where a payload has come in, which is all that decoding it needs to know.
//
// The reader of a connection decodes only small replies. Everything else is decoded by whoever it
// is for, so that a large payload delays nobody else.
//
// Threads: any. Ownership: a value, which does not own the router. That is the network, which the
// engine and its shutdown hold.
#pragma once

#include <concepts>
#include <utility>

#include <missive/detail/net/router.hpp>

namespace missive::detail {

struct Arrival;

// For the refs in the payload that is being decoded.
[[gnu::visibility("default")]] inline constinit thread_local const Arrival* currentArrival =
    nullptr;

struct Arrival {
    Arrival(Router& through, bool sameHost) noexcept
        : router(&through),
          limits{through.runtime().config.maxNesting, through.runtime().config.maxDecodeExpansion},
          isFromSameHost(sameHost) {}

    // Calls the decoder, which is no handler even when it runs in an endpoint's turn.
    template <class... Args, std::invocable<Bytes, const DecodeLimits&, Args...> Decoder>
    auto decode(Decoder decoder, Bytes payload, Args&&... args) const {
        const Scoped<Actor*> outside(currentContext.actor, nullptr);
        const Scoped arrival(currentArrival, this);
        return decoder(payload, limits, std::forward<Args>(args)...);
    }

    Router* router;
    DecodeLimits limits;
    bool isFromSameHost;
};

} // namespace missive::detail
