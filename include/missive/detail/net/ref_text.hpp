// Refs inside messages. A ref travels as text: its owner's id, a mark, and its URI.
// The wire format has a bare '%' before an IPv6 zone, where a URL has "%25".
#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/ref_codec.hpp>
#include <missive/detail/base/parse_number.hpp>
#include <missive/detail/net/arrival.hpp>
#include <missive/detail/net/remote_endpoint.hpp>

namespace missive::detail {

inline void checkEndpointName(std::string_view name) {
    if (name.empty() || name.size() > longestName) {
        throw RpcError(Errc::InvalidAddress, join({"an endpoint's name must have 1 to ",
                                                   longestName, " bytes, not ", name.size()}));
    }
}

// A ref to the env's own endpoint skips the network, however it came to be. One with our address
// is from an earlier life of ours, unless its owner is here to prove otherwise.
inline Ptr<Target> targetFor(Router& router, Identity identity,
                             std::span<const EncoderRow> encoders) {
    checkEndpointName(identity.name);
    Runtime& runtime = router.runtime();
    if (!runtime.isInherited() &&
        (identity.owner == runtime.self ||
         (identity.hasUsableAddress() && identity.owner.address == runtime.self.address &&
          !router.isConnectedTo(identity.owner)))) {
        return LocalEndpoint::named(runtime, identity.name);
    }
    return make<RemoteEndpoint>(router, std::move(identity), encoders);
}

inline constexpr std::size_t refIdDigits = 16;
inline constexpr char dialableMark = ' ';
inline constexpr char undialableMark = '!';

template <class>
std::string writeRef(Target* target, const DecoderTable& decoders) {
    if (target == nullptr) {
        return {};
    }
    // A named endpoint got its decoders when it was set up.
    const Identity identity = target->identity();
    if (target->isLocal() && identity.name.starts_with(unnamedPrefix)) {
        static_cast<LocalEndpoint*>(target)->expose(decoders);
    }
    std::string text;
    appendHex(text, identity.owner.id, refIdDigits);
    return text + (identity.isDialable ? dialableMark : undialableMark) +
           withZoneUnescaped(identity.uri());
}

template <class>
Ptr<Target> readRef(std::string_view text, std::span<const EncoderRow> encoders) {
    if (text.empty()) {
        return nullptr;
    }
    if (currentArrival == nullptr) {
        throw std::logic_error("a ref can be decoded only as part of a message that arrives");
    }
    const Arrival& arrival = *currentArrival;
    const auto id = parseNumber<std::uint64_t>(text.substr(0, refIdDigits), 16);
    if (text.size() <= refIdDigits || !id) {
        throw std::invalid_argument("a ref is malformed");
    }
    Identity identity;
    identity.owner.id = *id;
    auto [address, name] =
        RpcEndpointAddress::fromUrl(withZoneEscaped(std::string(text.substr(refIdDigits + 1))));
    identity.isDialable = text[refIdDigits] == dialableMark &&
                          (arrival.isFromSameHost || !address || !isLoopbackHost(address->host));
    identity.owner.address = std::move(address);
    identity.name = std::move(name);
    return targetFor(*arrival.router, std::move(identity), encoders);
}

} // namespace missive::detail
