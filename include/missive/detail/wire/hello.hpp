// Hello: what each side says first. Who it is, what it speaks, and how much it will take.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <missive/api/peer.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/wire/frames.hpp>

namespace missive::detail {

// The bits of Hello::features. A frame that 0.1.0 does not know goes only to a peer with its bit.
inline constexpr std::uint64_t debtFeature = 1;
inline constexpr std::uint64_t windowFeature = 2;
inline constexpr std::uint64_t allFeatures = debtFeature | windowFeature;

inline constexpr std::uint64_t noConnectionWindow = std::numeric_limits<std::uint64_t>::max();

struct Hello {
    Retrying<Peer> peer;
    Load window; // per channel
    std::uint64_t maxMessageBytes = 0;
    Retrying<std::string> serializer;
    std::uint64_t features = 0;
    std::uint64_t connectionWindow = noConnectionWindow; // see costOf()

    // With the magic in front.
    [[gnu::cold]] ByteBuffer encode() const {
        const RpcAddress none;
        const RpcAddress& address = peer.address ? *peer.address : none;
        ByteBuffer out;
        out.append(wireMagic);
        beginFrame(out, FrameKind::Hello, wireVersion, peer.id, window.messages, window.bytes,
                   maxMessageBytes, address.port, static_cast<std::uint16_t>(serializer.size()),
                   static_cast<std::uint16_t>(address.host.size()));
        out.append(serializer);
        out.append(address.host);
        storeAll(out.extend(sizeof features + sizeof connectionWindow), features, connectionWindow);
        sealFrame(out, wireMagic.size());
        return out;
    }

    // Throws RpcError unless the sender can talk to an env with `ownSerializer`.
    [[gnu::cold]] static Hello decode(Fields fields, std::string_view ownSerializer) {
        if (fields.kind() != FrameKind::Hello) {
            violate("it did not begin with Hello");
        }
        if (const auto version = fields.get<std::uint16_t>(); version != wireVersion) {
            throw RpcError(Errc::InvalidConfig, join({"the peer speaks version ", version,
                                                      " of the wire format, not ", wireVersion}));
        }
        Hello hello;
        hello.peer.id = fields.get<std::uint64_t>();
        hello.window.messages = fields.get<std::uint64_t>();
        hello.window.bytes = fields.get<std::uint64_t>();
        hello.maxMessageBytes = fields.get<std::uint64_t>();
        const auto port = fields.get<std::uint16_t>();
        const auto serializerSize = fields.get<std::uint16_t>();
        const auto hostSize = fields.get<std::uint16_t>();
        hello.serializer = asText(fields.take(serializerSize));
        if (hostSize > 0) {
            hello.peer.address = {normalizeHost(asText(fields.take(hostSize))), port};
        }
        if (fields.tailSize() >= sizeof hello.features) {
            hello.features = fields.get<std::uint64_t>();
        }
        if ((hello.features & windowFeature) != 0) {
            hello.connectionWindow = fields.get<std::uint64_t>();
        }
        if (hello.peer.id == 0 || hello.window.messages == 0 || hello.window.bytes == 0) {
            violate("its id or its window is zero");
        }
        if (hello.serializer != ownSerializer) {
            throw RpcError(Errc::InvalidConfig,
                           join({"the peer uses the serializer \"", printable(hello.serializer),
                                 "\", but this env uses \"", ownSerializer, "\""}));
        }
        return hello;
    }
};

} // namespace missive::detail
