// AsioListener: a Listener over any Asio acceptor, whose connections are AsioStreams.
//
// Binding and listening are two steps, so that a transport can act while nobody can yet connect.
// Threads: as for Listener.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include <asio/basic_socket_acceptor.hpp>
#include <asio/ip/v6_only.hpp>

#include <missive/detail/base/allocation.hpp>
#include <missive/transport/asio_stream.hpp>
#include <missive/transport/private_sockets.hpp>
#include <missive/transport/socket_calls.hpp>
#include <missive/transport/transport.hpp>

namespace missive {

namespace detail {

template <class Endpoint>
[[noreturn, gnu::cold]] void throwCannotListen(const Endpoint& endpoint,
                                               const asio::error_code& error) {
    const bool noPortWouldDo = error == asio::error::address_family_not_supported ||
                               error == asio::error::invalid_argument ||
                               error.value() == addressNotAvailable;
    throw RpcError(noPortWouldDo ? Errc::InvalidConfig : Errc::BindFailed,
                   join({"cannot listen on ", nameOfEndpoint(endpoint), ": ", error.message()}));
}

} // namespace detail

// Takes an address that was just closed, but never one in use. Throws as Transport::listen does.
template <class Endpoint, class Protocol = typename Endpoint::protocol_type>
[[gnu::cold]] asio::basic_socket_acceptor<Protocol> bindAcceptor(const IoExecutor& executor,
                                                                 const Endpoint& endpoint) {
    asio::basic_socket_acceptor<Protocol> acceptor(executor);
    asio::error_code error = detail::openSocket(acceptor, endpoint.protocol());
    if (!error) {
        asio::error_code ignored;
        acceptor.set_option(asio::socket_base::reuse_address(detail::needsReuseAddress), ignored);
        if constexpr (detail::IpEndpoint<Endpoint>) {
            // So that "::" takes IPv4 too, whatever the system's default.
            acceptor.set_option(asio::ip::v6_only(false), ignored);
        }
        acceptor.bind(endpoint, error);
    }
    if (error) {
        detail::throwCannotListen(endpoint, error);
    }
    return acceptor;
}

template <AsioSocket Socket>
class AsioListener : public Listener {
public:
    using Acceptor = asio::basic_socket_acceptor<typename Socket::protocol_type>;
    using MakeStream = std::function<std::unique_ptr<Stream>(Socket)>;

    // `port` is what peers dial. Give `makeStream` to wrap accepted sockets in another Stream.
    [[gnu::cold]] AsioListener(Acceptor bound, std::uint16_t port, MakeStream makeStream = {})
        : acceptor_(std::move(bound)), local_(acceptor_.local_endpoint()), port_(port),
          makeStream_(std::move(makeStream)) {
        detail::PrivateSockets::add(acceptor_.native_handle()); // the caller may have opened it
        constexpr int backlog = 65'535; // the system cuts this down to its own limit
        asio::error_code error;
        acceptor_.non_blocking(true, error);
        if (!error) {
            acceptor_.listen(backlog, error);
        }
        if (error) {
            detail::throwCannotListen(local_, error);
        }
    }
    [[gnu::cold]] ~AsioListener() override = default;

    std::uint16_t port() const override { return port_; }

    [[gnu::cold]] void accept(Accepted done) override {
        detail::OnEvent onEvent = [this, done = std::move(done)](asio::error_code error) {
            if (detail::ranOutOfMemory([&] { onConnection(error, done); })) {
                done(detail::outOfMemory(Errc::ConnectionLost));
            }
        };
        detail::awaitConnection(acceptor_, incoming_, std::move(onEvent));
    }

    [[gnu::cold]] void close() override {
        asio::error_code ignored;
        acceptor_.close(ignored);
    }

private:
    [[gnu::cold]] void onConnection(asio::error_code error, const Accepted& done) {
        if (!error) {
            error = detail::finishAccept(acceptor_, local_.protocol(), incoming_);
        }
        Socket socket = std::move(incoming_); // Asio leaves incoming_ as good as new
        if (error == asio::error::would_block || error == asio::error::connection_aborted) {
            accept(done);
        } else if (error) {
            done(RpcError(Errc::ConnectionLost, detail::causeOf(error)));
        } else {
            done(streamOf(std::move(socket)));
        }
    }

    [[gnu::cold]] std::unique_ptr<Stream> streamOf(Socket socket) const {
        if (makeStream_) {
            return makeStream_(std::move(socket));
        }
        return std::unique_ptr<Stream>(new AsioStream<Socket>(std::move(socket)));
    }

    Acceptor acceptor_;
    Socket incoming_{acceptor_.get_executor()};
    typename Socket::endpoint_type local_;
    std::uint16_t port_;
    MakeStream makeStream_;
};

} // namespace missive
