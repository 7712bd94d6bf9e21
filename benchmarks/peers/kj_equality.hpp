// Lets clang compile the headers of Cap'n Proto 0.9 as C++20. They leave this operator out and rely
// on its reversed form, which clang does not consider. Meson includes this before anything else.
#pragma once

#include <capnp/common.h>
#include <kj/string.h>

#if defined(__clang__) && CAPNP_VERSION < 10000
namespace kj {
inline bool operator==(const char* left, const StringPtr& right) {
    return right.operator==(left);
}
} // namespace kj
#endif
