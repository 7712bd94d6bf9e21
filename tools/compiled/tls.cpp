// An object file of its own, so that only the programs that use TLS need OpenSSL.
#include <missive/transport/tls_src.hpp>
