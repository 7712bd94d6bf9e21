// The part of src.hpp that needs OpenSSL.
#pragma once

#include <missive/transport/tls_network.hpp>

namespace missive::detail {

template Ptr<AbstractTransport> makeTlsTransport(const TlsOptions&);

} // namespace missive::detail
