// TlsTransport: TCP under TLS 1.3, with certificates on both sides or one shared secret.
//
// Only programs that include this header need OpenSSL (-lssl -lcrypto).
// Promises: no byte is read from a peer that has not proved itself. One that fails to gives
// AuthFailed with the cause. It may listen on any address.
#pragma once

#include <memory>

#include <missive/transport/openssl_lifetime.hpp>
#include <missive/transport/tls_options.hpp>

#if !defined(MISSIVE_SEPARATE_COMPILATION)
#include <missive/transport/tls_network.hpp>
#endif

namespace missive {

class TlsTransport {
public:
    // Reads the files now. Throws InvalidConfig.
    explicit TlsTransport(const TlsOptions& options)
        : transport_(detail::makeTlsTransport(options)) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& config) const {
        return transport_->listen(executor, address, config);
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        return transport_->dial(executor, address);
    }

private:
    detail::Ptr<detail::AbstractTransport> transport_;
};

static_assert(Transport<TlsTransport>);

} // namespace missive
