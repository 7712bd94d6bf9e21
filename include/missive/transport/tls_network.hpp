// Listening and dialling over TCP under TLS.
#pragma once

#include <memory>
#include <optional>
#include <utility>

#include <missive/transport/tcp_network.hpp>
#include <missive/transport/tls_context.hpp>
#include <missive/transport/tls_stream.hpp>

namespace missive::detail {

class TcpUnderTls final : public AbstractTransport {
public:
    explicit TcpUnderTls(const TlsOptions& options)
        : context_(std::make_shared<TlsContext>(options)), network_(options.tcp) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& /*config*/) override {
        return TcpNetwork::listen(executor, network_.addressesToBind(address), address.port,
                                  [context = context_](TcpSocket socket) {
                                      return std::make_unique<TlsStream>(
                                          std::make_unique<TlsStream::Wire>(std::move(socket)),
                                          context, std::nullopt);
                                  });
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) override {
        return std::make_unique<TlsStream>(network_.dial(executor, address), context_,
                                           address.host);
    }

private:
    std::shared_ptr<TlsContext> context_;
    TcpNetwork network_;
};

template <class>
Ptr<AbstractTransport> makeTlsTransport(const TlsOptions& options) {
    return make<TcpUnderTls>(options);
}

} // namespace missive::detail
