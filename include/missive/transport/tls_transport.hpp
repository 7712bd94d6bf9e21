// TlsTransport: TCP under TLS 1.3, with certificates on both sides or one shared secret.
//
// Only programs that include this header need OpenSSL (-lssl -lcrypto).
// Promises: no byte is read from a peer that has not proved itself. One that fails to gives
// AuthFailed with the cause. It may listen on any address.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <missive/transport/tcp_transport.hpp>
#include <missive/transport/tls_context.hpp>
#include <missive/transport/tls_stream.hpp>
#include <missive/transport/transport.hpp>

namespace missive {

class TlsTransport {
public:
    // Reads the files now. Throws InvalidConfig.
    explicit TlsTransport(const TlsOptions& options)
        : context_(std::make_shared<detail::TlsContext>(options)), network_(options.tcp) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& /*config*/) const {
        return detail::TcpNetwork::listen(
            executor, network_.addressesToBind(address), address.port,
            [context = context_](detail::TcpSocket socket) {
                return std::make_unique<detail::TlsStream>(
                    std::make_unique<detail::TlsStream::Wire>(std::move(socket)), context,
                    std::nullopt);
            });
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        return std::make_unique<detail::TlsStream>(network_.dial(executor, address), context_,
                                                   address.host);
    }

private:
    std::shared_ptr<detail::TlsContext> context_;
    detail::TcpNetwork network_;
};

static_assert(Transport<TlsTransport>);

} // namespace missive
