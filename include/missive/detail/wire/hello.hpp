// Hello: what each side says first. Who it is, what it speaks, and how much it will take.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <missive/api/peer.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/wire/frames.hpp>

namespace missive::detail {

struct Hello {
    Retrying<Peer> peer;
    Load window; // per channel
    std::uint64_t maxMessageBytes = 0;
    Retrying<std::string> serializer;

    static Hello of(const Runtime& runtime, std::string_view serializer) {
        return {runtime.self, capacityOf(runtime.config), runtime.config.maxMessageBytes,
                serializer};
    }

    // With the magic in front.
    ByteBuffer encode() const {
        const RpcAddress none;
        const RpcAddress& address = peer.address ? *peer.address : none;
        ByteBuffer out;
        out.append(wireMagic);
        putFrame(out, FrameKind::Hello, join({serializer, address.host}), wireVersion, peer.id,
                 window.messages, window.bytes, maxMessageBytes, address.port,
                 static_cast<std::uint16_t>(serializer.size()),
                 static_cast<std::uint16_t>(address.host.size()));
        return out;
    }

    // Throws RpcError unless the sender can talk to an env with `ownSerializer`.
    static Hello decode(Fields fields, std::string_view ownSerializer) {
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
