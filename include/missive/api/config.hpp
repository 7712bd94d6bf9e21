// RpcEnvConfig: every setting of an env, and what its hooks are given.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <missive/api/error.hpp>
#include <missive/api/time.hpp>

#if !defined(MISSIVE_SEPARATE_COMPILATION)
#include <missive/detail/base/cores.hpp>
#endif

namespace missive {

namespace detail {
// A seam; see src.hpp.
template <class = void>
std::size_t usableCores();
} // namespace detail

// Sends that were not delivered, or whose delivery cannot be confirmed.
struct DeadLetter {
    std::string target;  // the endpoint's URI
    std::string message; // its wire name or C++ name; empty when it stands for several kinds
    RpcError reason;
    std::size_t count = 1;
};

enum class LogLevel : std::uint8_t { Info, Warning };

struct RpcEnvConfig {
    std::string name = "missive";
    std::string bindAddress = "127.0.0.1";
    std::string advertiseAddress{}; // what peers dial; required with a wildcard bind
    std::optional<int> port{};      // 0 lets the system choose; none is client mode
    int portMaxRetries = 0;

    std::size_t threads = detail::usableCores();
    std::size_t maxThreads = 256; // with the spares that stand in for blocked handlers

    Timespan askTimeout = std::chrono::seconds(120);
    Timespan lookupTimeout = std::chrono::seconds(120);
    Timespan sendTimeout = std::chrono::seconds(120);
    Timespan heartbeatInterval = std::chrono::seconds(5);
    Timespan heartbeatTimeout = std::chrono::seconds(30);
    Timespan shutdownTimeout = std::chrono::seconds(10);

    std::size_t mailboxCapacity = 16'384; // messages, from this env and from each peer
    std::size_t maxMessageBytes = std::size_t{128} << 20U;
    bool allowInsecure = false;

    // The hooks are called on any thread, several at once, and must not block.
    std::function<void(const DeadLetter&)> onDeadLetter{};        // default: a warning
    std::function<void(LogLevel, std::string_view line)> onLog{}; // default: warnings to stderr

    bool deferAccept = false;                           // keep peers waiting until startAccepting()
    Timespan connectTimeout = std::chrono::seconds(20); // dialling and handshake together
    Timespan maxReconnectDelay = std::chrono::seconds(1);

    std::size_t mailboxBytes = std::size_t{16} << 20U;
    std::size_t maxBacklogMessages = std::size_t{16} << 20U; // past either, a send is refused
    std::size_t maxBacklogBytes = std::size_t{2} << 30U;
    std::size_t maxNesting = 1024;
    std::size_t maxDecodeExpansion = 64; // bytes of memory per byte received
    std::size_t maxConnections = 65'536;
    std::size_t maxHandshakes = 1024;
    std::size_t maxChannels = std::size_t{4} << 20U; // endpoints, or watches, that one peer uses

    // What peers can make this env hold. Neither is taken to be less than two of maxMessageBytes.
    std::size_t maxBytesPerPeer = std::size_t{512} << 20U;
    std::size_t maxBytesForAllPeers = std::size_t{2} << 30U;
};

} // namespace missive
