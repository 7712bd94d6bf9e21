// A serializer of your own: messages that protoc has generated travel as Protocol Buffers.
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string_view>

#include <missive/missive.hpp>

#include "shop.pb.h"

using TillApi = missive::Protocol<shop::Order>;
using ShopApi = missive::Protocol<shop::OpenTill>;

// Generated classes cannot be edited, so a trait gives their wire names and replies.
template <>
struct missive::MessageTraits<shop::Order> {
    static constexpr auto wireName = "shop.Order";
    using Reply = shop::Receipt;
};
template <>
struct missive::MessageTraits<shop::OpenTill> {
    static constexpr auto wireName = "shop.OpenTill";
    using Reply = missive::RpcEndpointRef<TillApi>;
};

struct Protobuf {
    static constexpr std::string_view name = "protobuf";

    static void encode(const google::protobuf::MessageLite& message, missive::ByteBuffer& out) {
        auto* const room = reinterpret_cast<std::uint8_t*>(out.extend(message.ByteSizeLong()));
        message.SerializeWithCachedSizesToArray(room);
    }
    static void decode(missive::Bytes in, google::protobuf::MessageLite& message,
                       const missive::DecodeLimits& /*limits*/) {
        if (!message.ParseFromArray(in.data(), static_cast<int>(in.size()))) {
            throw std::runtime_error("it is no " + message.GetTypeName());
        }
    }

    // A ref travels as text, here in a message of its own.
    template <class P>
    static void encode(const missive::RpcEndpointRef<P>& ref, missive::ByteBuffer& out) {
        shop::Ref message;
        message.set_text(missive::encodeRef<Protobuf>(ref));
        encode(message, out);
    }
    template <class P>
    static void decode(missive::Bytes in, missive::RpcEndpointRef<P>& ref,
                       const missive::DecodeLimits& limits) {
        shop::Ref message;
        decode(in, message, limits);
        ref = missive::decodeRef<Protobuf, P>(message.text());
    }
};
using Env = missive::BasicRpcEnv<Protobuf, missive::TcpTransport>;

struct Till : missive::RpcEndpoint<TillApi> {
    shop::Receipt receive(const shop::Order& order) const {
        shop::Receipt receipt;
        receipt.set_cents(std::uint64_t{250} * order.count());
        return receipt;
    }
};

struct Shop : missive::RpcEndpoint<ShopApi> {
    missive::RpcEndpointRef<TillApi> receive(const shop::OpenTill& /*request*/) const {
        return env().spawn<Till>();
    }
};

int main() {
    const Env server({.port = 0});
    server.setupEndpoint<Shop>("shop");

    const Env client;
    const auto till =
        client.setupEndpointRef<ShopApi>(server.address(), "shop").askSync(shop::OpenTill());
    shop::Order order;
    order.set_item("tea");
    order.set_count(3);
    std::cout << "3 teas cost " << till.askSync(order).cents() << " cents\n";
}
