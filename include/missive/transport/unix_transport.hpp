// UnixTransport: Unix domain sockets, for processes on one machine.
//
// Addresses stay host:port, so that URLs and refs work unchanged. Each stands for the socket file
// `host-port.sock` in one directory, and the file's permissions decide who may connect.
// On Windows this header is empty.
#pragma once

#if !defined(_WIN32)

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include <asio/local/stream_protocol.hpp>

#include <missive/api/address.hpp>
#include <missive/transport/asio_listener.hpp>
#include <missive/transport/asio_stream.hpp>
#include <missive/transport/socket_file.hpp>
#include <missive/transport/transport.hpp>

namespace missive {

struct UnixOptions {
    // Created if missing. Default: $XDG_RUNTIME_DIR/missive, or else /tmp/missive-<user id>.
    std::string directory{};
    // Of the socket file. Connecting takes write permission.
    unsigned permissions = 0600;
};

namespace detail {

using UnixSocket = asio::local::stream_protocol::socket;
using UnixEndpoint = asio::local::stream_protocol::endpoint;

class UnixListener final : public AsioListener<UnixSocket> {
public:
    UnixListener(Acceptor bound, std::uint16_t port, SocketFile file)
        : AsioListener(std::move(bound), port), file_(std::move(file)) {}

    void close() override {
        file_.remove();
        AsioListener::close();
    }

private:
    SocketFile file_;
};

// A dial that is known to be hopeless, and says why when opened.
class RefusedUnixStream final : public AsioStream<UnixSocket> {
public:
    RefusedUnixStream(const IoExecutor& executor, const RpcError& cause)
        : AsioStream(executor, Endpoint()), error_(Errc::Unreachable, cause.what()) {}

    void open(Opened done) override {
        postTo(socket().get_executor(), [this, done = std::move(done)] { done(error_); });
    }

private:
    RpcError error_;
};

} // namespace detail

class UnixTransport {
public:
    UnixTransport() : UnixTransport(UnixOptions{}) {}
    explicit UnixTransport(UnixOptions options)
        : usesDefaultDirectory_(options.directory.empty()), permissions_(options.permissions),
          directory_(usesDefaultDirectory_ ? detail::defaultSocketDirectory()
                                           : std::move(options.directory)) {}

    // The socket file of an address. Every loopback or wildcard host counts as "localhost", and
    // any other is escaped, so that none can name a file outside the directory.
    std::string pathOf(const RpcAddress& address) const {
        const bool isLocal =
            detail::isLoopbackHost(address.host) || detail::isWildcardHost(address.host);
        return detail::join({directory_, "/",
                             isLocal ? "localhost" : detail::percentEncode(address.host), "-",
                             address.port, ".sock"});
    }

    std::unique_ptr<Listener> listen(const IoExecutor& executor, RpcAddress address,
                                     const RpcEnvConfig& config) const {
        if (!config.advertiseAddress.empty()) {
            address.host = detail::normalizeHost(config.advertiseAddress); // what peers will dial
        }
        prepareDirectory();
        const detail::DirectoryLock lock(directory_);
        if (address.port == 0) {
            address.port = freePort(executor, address.host);
        }
        const detail::UnixEndpoint endpoint = endpointOf(address);
        detail::clearStaleSocket(executor, endpoint.path());
        auto bound = bindAcceptor(executor, endpoint);
        detail::SocketFile file(endpoint.path());
        file.setMode(permissions_); // nobody can connect until the listener exists
        return std::make_unique<detail::UnixListener>(std::move(bound), address.port,
                                                      std::move(file));
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        try {
            if (usesDefaultDirectory_) {
                prepareDirectory();
            }
            return std::make_unique<AsioStream<detail::UnixSocket>>(executor, endpointOf(address));
        } catch (const RpcError& cause) {
            return std::make_unique<detail::RefusedUnixStream>(executor, cause);
        }
    }

private:
    void prepareDirectory() const {
        detail::makeSocketDirectory(directory_, permissions_);
        if (usesDefaultDirectory_) {
            detail::requirePrivateDirectory(directory_);
        }
    }

    detail::UnixEndpoint endpointOf(const RpcAddress& address) const {
        constexpr std::size_t longest = sizeof(sockaddr_un::sun_path) - 1;
        const std::string path = pathOf(address);
        if (path.size() > longest) {
            throw RpcError(Errc::InvalidConfig,
                           detail::join({"the socket path ", detail::printable(path),
                                         " is longer than the system's limit of ", longest,
                                         " bytes: shorten UnixOptions::directory or the host"}));
        }
        return {path};
    }

    // Starts somewhere new each time, so that a ref to a past env rarely finds a stranger.
    std::uint16_t freePort(const IoExecutor& executor, const std::string& host) const {
        constexpr std::uint64_t first = 49'152;
        constexpr std::uint64_t count = 16'384;
        const auto start =
            static_cast<std::uint64_t>(std::chrono::steady_clock::now().time_since_epoch().count());
        for (std::uint64_t step = 0; step < count; ++step) {
            const auto port = static_cast<std::uint16_t>(first + ((start + step) % count));
            if (detail::clearStaleSocket(executor, endpointOf({host, port}).path())) {
                return port;
            }
        }
        throw RpcError(Errc::BindFailed, "no port is free in " + detail::printable(directory_));
    }

    bool usesDefaultDirectory_;
    unsigned permissions_;
    std::string directory_;
};

static_assert(Transport<UnixTransport>);

} // namespace missive

#endif
