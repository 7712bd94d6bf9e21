// Listening and dialling over TCP.
#pragma once

#include <memory>
#include <utility>

#include <missive/detail/base/cold.hpp>
#include <missive/transport/asio_listener.hpp>
#include <missive/transport/host_lookups.hpp>
#include <missive/transport/tcp_options.hpp>
#include <missive/transport/tcp_stream.hpp>

namespace missive::detail {

// What TCP and TLS have in common.
class TcpNetwork {
public:
    explicit TcpNetwork(TcpOptions options)
        : lookups_(make<HostLookups>(std::move(options.resolver))),
          addressTimeout_(options.addressTimeout) {}

    [[gnu::cold]] IpAddresses addressesToBind(const RpcAddress& address) const {
        Result<IpAddresses> addresses = lookups_->resolve(address.host);
        if (!addresses) {
            throw RpcError(Errc::InvalidConfig,
                           join({"bad bindAddress: ", addresses.error().what()}));
        }
        return *std::move(addresses);
    }

    // Takes the first address that this machine has. A taken port ends the search: moving on would
    // let two servers answer to one name.
    template <class = void> // only so that it is compiled where a transport is made
    [[gnu::cold]] static std::unique_ptr<Listener>
    listen(const IoExecutor& executor, const IpAddresses& addresses, std::uint16_t port,
           AsioListener<TcpSocket>::MakeStream makeStream = {}) {
        for (std::size_t next = 0;; ++next) {
            try {
                auto bound = bindAcceptor(executor, asio::ip::tcp::endpoint(addresses[next], port));
                const std::uint16_t chosen = bound.local_endpoint().port();
                return std::unique_ptr<Listener>(
                    new AsioListener<TcpSocket>(std::move(bound), chosen, makeStream));
            } catch (const RpcError& error) {
                if (error.code() == Errc::BindFailed || next + 1 == addresses.size()) {
                    throw;
                }
            }
        }
    }

    [[gnu::cold]] std::unique_ptr<TcpStream> dial(const IoExecutor& executor,
                                                  const RpcAddress& address) const {
        return std::make_unique<TcpStream>(executor, address, lookups_, addressTimeout_);
    }

private:
    Ptr<HostLookups> lookups_;
    Duration addressTimeout_;
};

// A template only so that its code is compiled where a transport is made.
template <class Unused>
class PlainTcp final : public AbstractTransport {
public:
    explicit PlainTcp(TcpOptions&& options) : network_(std::move(options)) {}

    [[gnu::cold]] static Ptr<AbstractTransport> create(TcpOptions& options) {
        return make<PlainTcp>(std::move(options));
    }

    [[gnu::cold]] std::unique_ptr<Listener> listen(const IoExecutor& executor,
                                                   const RpcAddress& address,
                                                   const RpcEnvConfig& config) override {
        const IpAddresses addresses = network_.addressesToBind(address);
        for (const asio::ip::address& candidate : addresses) {
            if (!config.allowInsecure && !isLoopback(candidate)) {
                throw RpcError(
                    Errc::InvalidConfig,
                    join({"refusing to listen on ", candidate.to_string(),
                          ", which is not loopback: over plain TCP anyone who can reach it "
                          "can talk to every endpoint. Use TlsTransport, or set "
                          "allowInsecure on a network that you trust"}));
            }
        }
        return TcpNetwork::listen(executor, addresses, address.port);
    }

    [[gnu::cold]] std::unique_ptr<Stream> dial(const IoExecutor& executor,
                                               const RpcAddress& address) override {
        return network_.dial(executor, address);
    }

private:
    TcpNetwork network_;
};

template <class Unused>
Ptr<AbstractTransport> makeTcpTransport(TcpOptions options) {
    return callCold(PlainTcp<Unused>::create, options);
}

} // namespace missive::detail
