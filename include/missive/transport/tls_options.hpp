// TlsOptions, and the seam through which TLS is reached; see src.hpp.
#pragma once

#include <string>

#include <missive/transport/tcp_options.hpp>

namespace missive {

// Give either the three PEM files or the secret.
struct TlsOptions {
    std::string caFile{};          // the authorities whose certificates are accepted
    std::string certificateFile{}; // this side's certificate, then any intermediates
    std::string keyFile{};         // its private key, not encrypted
    bool verifyHostName = true;    // a listener's certificate must name the host that was dialled

    std::string secret{}; // at least 32 characters, not counting white space around it

    TcpOptions tcp{};
};

namespace detail {

template <class = void>
Ptr<AbstractTransport> makeTlsTransport(const TlsOptions& options);

} // namespace detail
} // namespace missive
