// Keeps OpenSSL usable until the process is gone.
//
// At its first use OpenSSL registers a clean-up with atexit(), which then runs before the
// destructors of older globals. An env in such a global still has connections to finish, and its
// workers use OpenSSL meanwhile. The clean-up only frees memory, so it is turned off. That must
// precede the application's own first use, and so happens before main().
#pragma once

#include <openssl/crypto.h>

namespace missive::detail {

inline const bool openSslOutlivesGlobals =
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1;

} // namespace missive::detail
