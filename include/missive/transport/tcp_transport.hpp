// TcpTransport: plain TCP over IPv4 and IPv6, the default transport.
//
// It neither authenticates nor encrypts, so it listens beyond loopback only under allowInsecure.
// Host names are resolved afresh at each dial. Copies share only their lookup threads.
#pragma once

#include <memory>
#include <utility>

#include <missive/transport/tcp_options.hpp>

#if !defined(MISSIVE_SEPARATE_COMPILATION)
#include <missive/transport/tcp_network.hpp>
#endif

namespace missive {

class TcpTransport {
public:
    TcpTransport() : TcpTransport(TcpOptions{}) {}
    explicit TcpTransport(TcpOptions options)
        : transport_(detail::makeTcpTransport(std::move(options))) {}

    std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                     const RpcEnvConfig& config) const {
        return transport_->listen(executor, address, config);
    }

    std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) const {
        return transport_->dial(executor, address);
    }

private:
    detail::Ptr<detail::AbstractTransport> transport_;
};

static_assert(Transport<TcpTransport>);

} // namespace missive
