// Behaviour: a user's endpoint as the dispatcher sees it, and the ways in which it can be run.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <missive/core/message.hpp>
#include <missive/core/peer.hpp>
#include <missive/dispatch/envelope.hpp>
#include <missive/dispatch/runner.hpp>

namespace missive {

// An option of setupEndpoint and spawn: when a handler throws, build the endpoint anew from the
// same arguments. It keeps its name, its refs and its queued messages.
struct Restart {
    std::size_t maxRestarts = 10; // in a row; the next failure stops the endpoint
    Duration minBackoff = std::chrono::milliseconds(10);
    Duration maxBackoff = std::chrono::seconds(5);
    Duration resetAfter = std::chrono::minutes(1); // a run this long ends the row
};

namespace detail {

struct NetworkEvent {
    enum class Kind : std::uint8_t { Connected, Disconnected, Failed };
    Kind kind;
    Peer peer;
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
    virtual void receive(Cell& cell, const MessageType& type, Envelope& letter) = 0;
    virtual void hear(const NetworkEvent& event) = 0;
    virtual void stop() = 0;

    // Returns false if the endpoint has no onError.
    virtual bool tellError(const std::exception_ptr& error) = 0;
};

class Restarter {
public:
    explicit Restarter(const Restart& policy) : policy_(policy) {}

    // How long to rest after a failure at `now`; nothing if the cap is reached.
    std::optional<Duration> nextBackoff(TimePoint now) {
        if (restarts_ == 0 || now - resumed_ >= policy_.resetAfter) {
            restarts_ = 0;
            backoff_ = policy_.minBackoff;
        } else {
            backoff_ = 2 * std::min(backoff_, Duration::max() / 2);
        }
        if (restarts_++ == policy_.maxRestarts) {
            return std::nullopt;
        }
        backoff_ = std::min(backoff_, policy_.maxBackoff);
        resumed_ = saturatingAdd(now, backoff_);
        return backoff_;
    }

    bool hasRestarted() const noexcept { return restarts_ > 0; }
    std::size_t maxRestarts() const noexcept { return policy_.maxRestarts; }

    std::function<std::unique_ptr<Behaviour>(Cell&)> build;

private:
    Restart policy_;
    std::size_t restarts_ = 0;
    Duration backoff_{};
    TimePoint resumed_;
};

struct DecoderTable; // the remote layer's; a cell only keeps them

// How an endpoint is set up.
struct Setup {
    std::optional<std::string> name{};
    std::shared_ptr<Runner> runner{}; // the env's driver if there is none
    std::unique_ptr<Restarter> restarter{};
    const DecoderTable* decoders = nullptr;
    bool isConcurrent = false;
    bool hasOnStart = false;
    bool hearsNetwork = false;
};

} // namespace detail
} // namespace missive
