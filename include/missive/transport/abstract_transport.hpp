// AbstractTransport: the Transport concept as an interface, for code that is no template.
#pragma once

#include <memory>
#include <utility>

#include <missive/detail/base/counted.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail {

class AbstractTransport : public Counted {
public:
    virtual std::unique_ptr<Listener> listen(const IoExecutor& executor, const RpcAddress& address,
                                             const RpcEnvConfig& config) = 0;
    virtual std::unique_ptr<Stream> dial(const IoExecutor& executor, const RpcAddress& address) = 0;
};

template <Transport T>
class TransportAdapter final : public AbstractTransport {
public:
    explicit TransportAdapter(T transport) : transport_(std::move(transport)) {}

    [[gnu::cold]] std::unique_ptr<Listener> listen(const IoExecutor& executor,
                                                   const RpcAddress& address,
                                                   const RpcEnvConfig& config) override {
        return transport_.listen(executor, address, config);
    }
    [[gnu::cold]] std::unique_ptr<Stream> dial(const IoExecutor& executor,
                                               const RpcAddress& address) override {
        return transport_.dial(executor, address);
    }

private:
    T transport_;
};

} // namespace missive::detail
