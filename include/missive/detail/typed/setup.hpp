// Setup: how an endpoint is to be run, gathered from its options and its hooks.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <missive/api/error.hpp>
#include <missive/api/options.hpp>
#include <missive/api/peer.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/dispatch/actor.hpp>

namespace missive::detail {

struct DecoderTable;
class Runner;

struct Setup {
    std::optional<std::string> name{};
    std::shared_ptr<Runner> runner{}; // the env's driver if there is none
    std::optional<Restart> restart{};
    Function<std::unique_ptr<Behaviour>(Actor&)> rebuild{};
    const DecoderTable* decoders = nullptr;
    bool isIsolated = false;
    bool isConcurrent = false;
    bool hasOnStart = false;
    bool hearsNetwork = false;
};

// What an endpoint with `hearsNetwork` is told.
struct NetworkEvent {
    enum class Kind : std::uint8_t { Connected, Disconnected, Failed };
    Kind kind;
    Retrying<Peer> peer;
    std::optional<RpcError> error{};
};

} // namespace missive::detail
