#include <doctest/doctest.h>

#include <missive/detail/base/sip_hash.hpp>

namespace sip_hash_test {

// As printed by `openssl mac -macopt hexkey:000102030405060708090a0b0c0d0e0f SIPHASH`.
TEST_CASE("the keyed hash is SipHash-2-4") {
    const auto hash =
        missive::detail::sipHash({0x0706050403020100U, 0x0f0e0d0c0b0a0908U}, 0x0706050403020100U);
    CHECK(hash[0] == 0x61f55862baa9623bU);
    CHECK(hash[1] == 0xb49714f364e2830fU);
}

} // namespace sip_hash_test
