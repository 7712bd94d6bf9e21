// TcpOptions, and the seams through which TCP is reached; see src.hpp.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include <missive/transport/abstract_transport.hpp>

namespace missive {

// Gives the IP addresses of a host name, as text, best first. It may block and throw. It is called
// on several threads at once, and a call may outlive the env: capture by value.
using HostResolver = std::function<std::vector<std::string>(const std::string& host)>;

struct TcpOptions {
    // Never asked about an IP literal or "localhost". Default: systemResolver.
    HostResolver resolver{};
    // How long one of a host's addresses may stay silent while others remain to be tried.
    Duration addressTimeout = std::chrono::seconds(3);
};

namespace detail {

template <class = void>
std::vector<std::string> askSystemResolver(const std::string& host);
template <class = void>
Ptr<AbstractTransport> makeTcpTransport(TcpOptions options);

} // namespace detail

// Asks the operating system.
inline std::vector<std::string> systemResolver(const std::string& host) {
    return detail::askSystemResolver(host);
}

} // namespace missive
