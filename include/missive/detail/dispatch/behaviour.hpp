// Behaviour: a user's endpoint as the dispatcher sees it, and the ways in which it can be run.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <missive/api/peer.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/dispatch/envelope.hpp>

namespace missive {

// An option of setupEndpoint and spawn: when a handler throws, build the endpoint anew from the
// same arguments. It keeps its name, its refs and its queued messages.
struct Restart {
    std::size_t maxRestarts = 10; // in a row; the next failure stops the endpoint
    Timespan minBackoff = std::chrono::milliseconds(10);
    Timespan maxBackoff = std::chrono::seconds(5);
    Timespan resetAfter = std::chrono::minutes(1); // a run this long ends the row
};

namespace detail {

struct NetworkEvent {
    enum class Kind : std::uint8_t { Connected, Disconnected, Failed };
    Kind kind;
    Retrying<Peer> peer;
    std::optional<RpcError> error{};
};

// Everything here runs user code, and may throw.
class Behaviour {
public:
    Behaviour() = default;
    Behaviour(const Behaviour&) = delete;
    Behaviour& operator=(const Behaviour&) = delete;
    virtual ~Behaviour() = default;

    virtual void start() = 0;
    virtual void receive(Actor& actor, const MessageType& type, Envelope& letter) = 0;
    virtual void hear(const NetworkEvent& event) = 0;
    virtual void stop() = 0;

    // Returns false if the endpoint has no onError.
    virtual bool tellError(const std::exception_ptr& error) = 0;
};

struct DecoderTable; // the remote layer's; an actor only keeps them

class Runner;

using Rebuild = std::function<std::unique_ptr<Behaviour>(Actor&)>;

// How an endpoint is set up.
struct Setup {
    std::optional<std::string> name{};
    std::shared_ptr<Runner> runner{}; // the env's driver if there is none
    std::optional<Restart> restart{};
    Rebuild rebuild{};
    const DecoderTable* decoders = nullptr;
    bool isIsolated = false;
    bool isConcurrent = false;
    bool hasOnStart = false;
    bool hearsNetwork = false;
};

} // namespace detail
} // namespace missive
