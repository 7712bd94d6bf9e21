// missive: typed actor-style messaging, within a process and between machines.
//
// This header gives the default env. <missive/endpoint.hpp> alone is enough to define endpoints.
#pragma once

#include <missive/api/rpc_env.hpp>
#include <missive/endpoint.hpp>
#include <missive/serializer/cereal_serializer.hpp>
#include <missive/transport/tcp_transport.hpp>

namespace missive {

using RpcEnv = BasicRpcEnv<CerealSerializer, TcpTransport>;

} // namespace missive
