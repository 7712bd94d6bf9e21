// AsioStream: a Stream over any Asio stream socket.
//
// Its socket is closed on exec, never raises SIGPIPE and, where the protocol has the option, sends
// without delay. It owns no buffer: bytes move straight between the caller and the kernel.
// Threads: as for Stream.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include <asio/basic_stream_socket.hpp>
#include <asio/buffer.hpp>
#include <asio/ip/address.hpp>

#include <missive/api/address.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/transport/post.hpp>
#include <missive/transport/private_sockets.hpp>
#include <missive/transport/socket_calls.hpp>
#include <missive/transport/transport.hpp>

namespace missive {

// asio::ip::tcp::socket, asio::local::stream_protocol::socket and the like.
template <class Socket>
concept AsioSocket =
    std::derived_from<Socket, asio::basic_stream_socket<typename Socket::protocol_type>>;

namespace detail {

// Asio's machinery is compiled once for each type of handler, so this stands for many.
using OnEvent = Function<void(asio::error_code)>;

template <class Endpoint>
concept IpEndpoint = requires(Endpoint endpoint) { endpoint.address().is_loopback(); };

template <class Endpoint>
concept PathEndpoint = requires(Endpoint endpoint) { endpoint.path(); };

// Asio's own test misses an IPv4 address that is mapped into IPv6.
[[gnu::cold]] inline bool isLoopback(const asio::ip::address& address) {
    return address.is_v4() ? address.is_loopback() : isLoopback(address.to_v6().to_bytes());
}

template <class Endpoint>
[[gnu::cold]] std::string nameOfEndpoint(const Endpoint& endpoint) {
    if constexpr (IpEndpoint<Endpoint>) {
        return RpcAddress{endpoint.address().to_string(), endpoint.port()}.hostPort();
    } else if constexpr (PathEndpoint<Endpoint>) {
        return endpoint.path().empty() ? "a local process" : printable(endpoint.path());
    } else {
        return join({"a socket of address family ", endpoint.protocol().family()});
    }
}

[[gnu::cold]] inline Text causeOf(const asio::error_code& error) {
    const bool closedHere =
        error == asio::error::operation_aborted || error == asio::error::bad_descriptor;
    return retrying([&] { return closedHere ? "closed by this side" : error.message(); });
}

[[gnu::cold]] inline void postEvent(const IoExecutor& executor, OnEvent done,
                                    asio::error_code error) {
    postTo(executor, [done = std::move(done), error] { done(error); });
}

// `socket` must live until `done`, which is never called from inside this call. Give what that
// gets to checkConnected().
template <AsioSocket Socket>
[[gnu::cold]] void connectSocket(Socket& socket, const typename Socket::endpoint_type& target,
                                 OnEvent done) {
    if (const asio::error_code error = openSocket(socket, target.protocol())) {
        postEvent(socket.get_executor(), std::move(done), error);
    } else {
        socket.async_connect(target, std::move(done));
    }
}

// A connect can report success and lead nowhere: Asio takes a Unix socket's full backlog for one
// in progress, and TCP can join a socket to itself when nothing listens on a local port.
template <AsioSocket Socket>
[[gnu::cold]] asio::error_code checkConnected(const Socket& socket, asio::error_code error) {
    if (error) {
        return error;
    }
    [[maybe_unused]] const auto remote = socket.remote_endpoint(error);
    if constexpr (IpEndpoint<typename Socket::endpoint_type>) {
        if (!error && remote == socket.local_endpoint(error)) {
            return asio::error::connection_refused;
        }
    }
    return error;
}

} // namespace detail

template <AsioSocket Socket>
class AsioStream : public Stream {
public:
    using Endpoint = typename Socket::endpoint_type;

    // Connects to `target` when opened.
    AsioStream(const IoExecutor& executor, Endpoint target)
        : socket_(executor), remote_(std::move(target)) {}

    explicit AsioStream(Socket connected) : socket_(std::move(connected)) {
        detail::PrivateSockets::add(socket_.native_handle()); // the caller may have opened it
        noteConnected();
    }
    [[gnu::cold]] ~AsioStream() override = default;

    [[gnu::cold]] void open(Opened done) override {
        const bool connects = !isClosed_ && !socket_.is_open();
        detail::OnEvent finish = [this, connects, done = std::move(done)](asio::error_code error) {
            if (connects) {
                error = detail::checkConnected(socket_, error);
                if (!error) {
                    noteConnected();
                }
            }
            done(outcomeOfOpen(error));
        };
        if (connects) {
            detail::connectSocket(socket_, remote_, std::move(finish));
        } else {
            detail::postEvent(socket_.get_executor(), std::move(finish), {});
        }
    }

    void read(std::span<std::byte> into, Transferred done) override {
        socket_.async_read_some(asio::mutable_buffer(into.data(), into.size()),
                                Completion{std::move(done)});
    }

    void write(std::span<const Bytes> pieces, Transferred done) override {
        std::array<asio::const_buffer, detail::maxPiecesPerWrite> buffers;
        std::size_t count = 0;
        for (const Bytes piece : pieces) {
            if (!piece.empty() && count < buffers.size()) {
                buffers[count++] = asio::const_buffer(piece.data(), piece.size());
            }
        }
        socket_.async_write_some(buffers, Completion{std::move(done)});
    }

    std::size_t tryWrite(std::span<const Bytes> pieces) override {
        const std::lock_guard lock(mutex_);
        return isWritable_ ? detail::sendNow(socket_.native_handle(), pieces) : 0;
    }

    [[gnu::cold]] void close() override {
        setWritable(false);
        isClosed_ = true;
        asio::error_code ignored;
        socket_.close(ignored);
    }

    [[gnu::cold]] bool isSameHost() const override {
        if constexpr (detail::IpEndpoint<Endpoint>) {
            // A connection to one of this machine's own addresses comes from that same address.
            asio::error_code error;
            return detail::isLoopback(remote_.address()) ||
                   (remote_.address() == socket_.local_endpoint(error).address() && !error);
        } else {
            return detail::PathEndpoint<Endpoint>;
        }
    }

    [[gnu::cold]] std::string remoteName() const override {
        return detail::nameOfEndpoint(remote_);
    }

    // For setting options and the like, on the executor. Close it only through close().
    Socket& socket() noexcept { return socket_; }

protected:
    // For a subclass whose open() connects in a way of its own.
    void adopt(Socket connected) {
        socket_ = std::move(connected);
        noteConnected();
    }

    bool isClosed() const noexcept { return isClosed_; }

private:
    struct Completion {
        Transferred done;

        void operator()(const asio::error_code& error, std::size_t count) const {
            if (!error || error == asio::error::eof) [[likely]] {
                done(count);
            } else {
                done(RpcError(Errc::ConnectionLost, detail::causeOf(error)));
            }
        }
    };

    // A peer that has already left makes these calls fail. The first read reports that.
    [[gnu::cold]] void noteConnected() {
        asio::error_code ignored;
        remote_ = socket_.remote_endpoint(ignored);
        if constexpr (requires { typename Socket::protocol_type::no_delay; }) {
            socket_.set_option(typename Socket::protocol_type::no_delay(true), ignored);
        }
        setWritable(true);
    }

    [[gnu::cold]] Result<void> outcomeOfOpen(asio::error_code error) const {
        if (isClosed_) {
            error = asio::error::operation_aborted;
        }
        if (error) {
            const std::string name = detail::retrying([this] { return remoteName(); });
            return RpcError(Errc::Unreachable,
                            detail::join({detail::causeOf(error), " (", name, ")"}));
        }
        return {};
    }

    void setWritable(bool writable) {
        const std::lock_guard lock(mutex_);
        isWritable_ = writable;
    }

    Socket socket_;
    Endpoint remote_;
    // Guards isWritable_. While that is true the socket's descriptor does not change, so tryWrite
    // cannot send on a number that close() has freed for another file.
    std::mutex mutex_;
    bool isWritable_ = false;
    bool isClosed_ = false;
};

} // namespace missive
