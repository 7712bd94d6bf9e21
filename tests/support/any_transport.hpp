// AnyTransport: a transport with its type erased, so that what uses it is compiled once.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <utility>

#include <missive/transport/transport.hpp>

namespace support {

struct AnyTransport {
    AnyTransport() = default;

    // `resource` lives as long as the transport does.
    template <class T>
        requires(!std::same_as<T, AnyTransport> && missive::Transport<T>)
    AnyTransport(const T& transport, std::shared_ptr<void> resource = {})
        : listen([transport](const auto&... args) { return transport.listen(args...); }),
          dial([transport, resource = std::move(resource)](const auto&... args) {
              return transport.dial(args...);
          }) {}

    std::function<std::unique_ptr<missive::Listener>(
        const missive::IoExecutor&, const missive::RpcAddress&, const missive::RpcEnvConfig&)>
        listen;
    std::function<std::unique_ptr<missive::Stream>(const missive::IoExecutor&,
                                                   const missive::RpcAddress&)>
        dial;
};

} // namespace support
