// A user's own transport, made of the public building blocks. The manual quotes it.
#if defined(__linux__)

#include <memory>
#include <string>

#include <asio/local/stream_protocol.hpp>
#include <doctest/doctest.h>

#include <missive/transport/asio_listener.hpp>
#include <missive/transport/asio_stream.hpp>

#include "unit/transport/stream_contract.hpp"

namespace own_transport_test {

// Linux's abstract sockets have names but no files, and so no permissions either.
struct AbstractTransport {
    using Socket = asio::local::stream_protocol::socket;

    std::string prefix;

    Socket::endpoint_type endpointOf(std::uint16_t port) const {
        return {'\0' + prefix + std::to_string(port)};
    }

    std::unique_ptr<missive::Listener> listen(const missive::IoExecutor& executor,
                                              const missive::RpcAddress& address,
                                              const missive::RpcEnvConfig& /*config*/) const {
        for (std::uint16_t port = address.port == 0 ? 1 : address.port;; ++port) {
            try {
                return std::make_unique<missive::AsioListener<Socket>>(
                    missive::bindAcceptor(executor, endpointOf(port)), port);
            } catch (const missive::RpcError&) {
                if (address.port != 0 || port == 65'535) {
                    throw;
                }
            }
        }
    }

    std::unique_ptr<missive::Stream> dial(const missive::IoExecutor& executor,
                                          const missive::RpcAddress& address) const {
        return std::make_unique<missive::AsioStream<Socket>>(executor, endpointOf(address.port));
    }
};
static_assert(missive::Transport<AbstractTransport>);

TEST_CASE("a transport made of AsioStream and AsioListener keeps the stream contract") {
    streams::checkStreamContract(
        AbstractTransport{"missive-test-" + std::to_string(::getpid()) + "-"});
}

} // namespace own_transport_test

#endif
