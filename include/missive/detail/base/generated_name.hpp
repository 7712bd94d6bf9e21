// The name that an unnamed endpoint goes by: a prefix, its serial number and a secret.
//
// Whoever knows the name can reach the endpoint, so the secret is a keyed hash of the serial
// number. It is computed when needed, and costs an endpoint neither time to spawn nor memory.
// Each life of an env has its own key, so no name has a successor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <missive/detail/base/cold.hpp>
#include <missive/detail/base/sip_hash.hpp>
#include <missive/detail/base/text.hpp>

namespace missive::detail {

inline constexpr std::string_view unnamedPrefix = "~unnamed-";

[[gnu::noinline]] inline Text generatedName(const SipKey& key, std::uint64_t serial) {
    return retrying([&] {
        Text name = callCold(join, Phrases{unnamedPrefix, serial, "-"});
        for (const std::uint64_t half : sipHash(key, serial)) {
            appendHex(name, half, 16);
        }
        return name;
    });
}

// For the text of an error that goes to a peer, which may quote the URI of any endpoint.
[[gnu::cold]] inline Text withoutNameSecrets(std::string_view original) {
    Text text = join({original});
    for (std::size_t at = text.find(unnamedPrefix); at != std::string::npos;
         at = text.find(unnamedPrefix, at)) {
        at = std::min(text.find_first_not_of("0123456789", at + unnamedPrefix.size()), text.size());
        text.erase(at, text.find_first_not_of("-0123456789abcdef", at) - at);
    }
    return text;
}

} // namespace missive::detail
