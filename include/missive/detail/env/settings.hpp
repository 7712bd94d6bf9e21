// Checks an env's settings, and binds its port.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <string>
#include <utility>

#include <missive/api/address.hpp>
#include <missive/api/config.hpp>

#include <missive/transport/abstract_transport.hpp>

namespace missive::detail {

inline constexpr int highestPort = std::numeric_limits<std::uint16_t>::max();

[[gnu::cold]] inline void require(bool holds, std::initializer_list<Phrase> complaint) {
    if (!holds) {
        throw RpcError(Errc::InvalidConfig, join(complaint));
    }
}

[[gnu::cold]] inline std::string settingAsHost(const char* setting, const std::string& host) {
    try {
        return normalizeHost(host);
    } catch (const RpcError& error) {
        throw RpcError(Errc::InvalidConfig, join({setting, ": ", error.what()}));
    }
}

// Throws InvalidConfig, naming the setting. It normalises the hosts.
[[gnu::cold]] inline void checkAndComplete(RpcEnvConfig& config) {
    for (const auto& [setting, value] : std::initializer_list<std::pair<const char*, Duration>>{
             {"askTimeout", config.askTimeout},
             {"lookupTimeout", config.lookupTimeout},
             {"heartbeatInterval", config.heartbeatInterval},
             {"heartbeatTimeout", config.heartbeatTimeout},
             {"connectTimeout", config.connectTimeout}}) {
        require(value > Duration(), {setting, " must be positive, not ", value});
    }
    for (const auto& [setting, value] : std::initializer_list<std::pair<const char*, Duration>>{
             {"sendTimeout", config.sendTimeout},
             {"shutdownTimeout", config.shutdownTimeout},
             {"maxReconnectDelay", config.maxReconnectDelay}}) {
        require(value >= Duration(), {setting, " must not be negative, as ", value, " is"});
    }
    for (const auto& [setting, value] : std::initializer_list<std::pair<const char*, std::size_t>>{
             {"threads", config.threads},
             {"maxThreads", config.maxThreads},
             {"mailboxCapacity", config.mailboxCapacity},
             {"mailboxBytes", config.mailboxBytes},
             {"maxMessageBytes", config.maxMessageBytes},
             {"maxNesting", config.maxNesting},
             {"maxDecodeExpansion", config.maxDecodeExpansion},
             {"maxConnections", config.maxConnections},
             {"maxHandshakes", config.maxHandshakes},
             {"maxChannels", config.maxChannels}}) {
        require(value > 0, {setting, " must be at least 1"});
    }
    constexpr std::size_t largestMessage = std::size_t{2} << 30U;
    require(config.maxMessageBytes <= largestMessage,
            {"maxMessageBytes must be at most ", largestMessage, ", not ", config.maxMessageBytes});
    // A sender that waits at the capacity must never meet the hard limit first.
    config.maxBacklogMessages = std::max(config.maxBacklogMessages, config.mailboxCapacity);
    config.maxBacklogBytes = std::max(config.maxBacklogBytes, config.mailboxBytes);

    if (config.port) {
        require(*config.port >= 0 && *config.port <= highestPort,
                {"port must be from 0 to ", highestPort, ", not ", *config.port});
        require(config.portMaxRetries >= 0, {"portMaxRetries must not be negative"});
        config.bindAddress = settingAsHost("bindAddress", config.bindAddress);
        config.advertiseAddress = config.advertiseAddress.empty()
                                      ? config.bindAddress
                                      : settingAsHost("advertiseAddress", config.advertiseAddress);
    }
}

// Tries the following ports too, wrapping to the first that needs no privilege.
[[gnu::cold]] inline std::unique_ptr<Listener>
bindPort(const RpcEnvConfig& config, AbstractTransport& transport, const IoExecutor& executor) {
    constexpr int firstOrdinaryPort = 1024;
    int port = config.port.value();
    for (int retries = 0;; ++retries) {
        try {
            auto listener = transport.listen(
                executor, {config.bindAddress, static_cast<std::uint16_t>(port)}, config);
            // Checked second, since the transport's objection to a wildcard matters more.
            require(!isWildcardHost(config.advertiseAddress),
                    {"peers cannot dial ", config.advertiseAddress,
                     "; set advertiseAddress to a host name or address of this machine"});
            return listener;
        } catch (const RpcError& error) {
            if (error.code() != Errc::BindFailed) {
                throw;
            }
            if (retries == config.portMaxRetries || port == 0) {
                throw RpcError(Errc::BindFailed,
                               join({"\"", printable(config.name), "\" cannot start after ",
                                     retries, " retries (portMaxRetries): ", error.what()}));
            }
        }
        port = port == highestPort ? firstOrdinaryPort : port + 1;
    }
}

} // namespace missive::detail
