// TlsTransport. A program that includes this links with OpenSSL.
#pragma once

#include <missive/missive.hpp>
#include <missive/transport/tls_transport.hpp>
