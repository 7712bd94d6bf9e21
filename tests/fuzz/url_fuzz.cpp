// Any text is refused as an address, or gives one that survives printing and parsing again.
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include <missive/api/address.hpp>

namespace {

template <class Address>
void parse(std::string_view url) {
    Address address;
    try {
        address = Address::fromUrl(url);
    } catch (const missive::RpcError&) {
        return;
    }
    if (Address::fromUrl(address.toUrl()) != address) {
        std::abort();
    }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    const std::string_view text(reinterpret_cast<const char*>(data), size);
    parse<missive::RpcAddress>(text);
    parse<missive::RpcEndpointAddress>(text);
    parse<missive::RpcEndpointAddress>("missive://" + std::string(text));
    if (missive::detail::isLoopbackHost(text) && missive::detail::isWildcardHost(text)) {
        std::abort();
    }
    return 0;
}
