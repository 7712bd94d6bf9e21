// RpcAddress and RpcEndpointAddress: where an env listens, where an endpoint lives, and their URLs.
//
// fromUrl and toUrl are each other's inverse. Hosts compare as text and are never resolved.
// Malformed text throws RpcError with InvalidAddress, quoting the text and naming the cause.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>

#include <missive/detail/base/cold.hpp>
#include <missive/detail/base/host_names.hpp>
#include <missive/detail/base/parse_number.hpp>
#include <missive/detail/base/text.hpp>

namespace missive {

struct RpcAddress {
    std::string host; // an IPv6 address has no brackets here
    std::uint16_t port = 0;

    // Takes missive://host:port, spark://host:port or host:port.
    static RpcAddress fromUrl(std::string_view url);

    [[gnu::noinline]] std::string hostPort() const {
        const bool needsBrackets = host.find(':') != std::string::npos && !host.starts_with('[');
        return detail::callCold(detail::join, detail::Phrases{needsBrackets ? "[" : "", host,
                                                              needsBrackets ? "]:" : ":", port});
    }
    std::string toUrl() const;

    void serialize(auto& ar) { ar(host, port); }
    auto operator<=>(const RpcAddress&) const = default;
};

struct RpcEndpointAddress {
    std::optional<RpcAddress> address; // none when the owner is in client mode
    std::string name;

    // Takes missive://name@host:port or missive-client://name, and the same with spark.
    static RpcEndpointAddress fromUrl(std::string_view url);
    std::string toUrl() const;

    void serialize(auto& ar) { ar(address, name); }
    auto operator<=>(const RpcEndpointAddress&) const = default;
};

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const RpcAddress& address) {
    return out << address.hostPort();
}

template <class Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                             const RpcEndpointAddress& address) {
    return out << address.toUrl();
}

namespace detail {

// Escapes every byte but letters, digits, "-._~" and those in `alsoKept`.
[[gnu::noinline]] inline std::string percentEncode(std::string_view text,
                                                   std::string_view alsoKept = {}) {
    std::string encoded;
    for (const char c : text) {
        if (isNameCharacter(c) || c == '~' || alsoKept.find(c) != std::string_view::npos) {
            encoded += c;
        } else {
            appendHex(encoded += '%', static_cast<unsigned char>(c), 2);
        }
    }
    return encoded;
}

// Errors quote `source`, the text that this came from.
inline std::string percentDecode(std::string_view text, std::string_view source) {
    std::string decoded;
    for (; !text.empty(); text.remove_prefix(1)) {
        if (text[0] != '%') {
            decoded += text[0];
            continue;
        }
        const auto byte = parseNumber<std::uint8_t>(text.substr(1, 2), 16);
        if (!byte || text.size() < 3) {
            throwInvalidAddress(source, "'%' must be followed by two hexadecimal digits");
        }
        decoded += static_cast<char>(*byte);
        text.remove_prefix(2);
    }
    return decoded;
}

inline std::string percentDecode(std::string_view text) {
    return percentDecode(text, text);
}

// In a URL, the '%' before an IPv6 zone is itself escaped (RFC 6874). These two convert the
// zone of the first host in brackets, and leave any other text as it is.
inline constexpr std::string_view escapedZoneMark = "%25";

[[gnu::noinline]] inline std::string withZoneEscaped(std::string text) {
    const std::size_t mark = text.find('%', text.find('['));
    return mark == text.npos ? text : text.replace(mark, 1, escapedZoneMark);
}

// A bare '%', as in hostPort(), is left alone. So is the zone whose number is 25.
inline std::string withZoneUnescaped(std::string text) {
    const std::size_t mark = text.find('%', text.find('['));
    const std::string_view zone = std::string_view(text).substr(std::min(mark, text.size()));
    const bool isEscaped = zone.starts_with(escapedZoneMark) && !zone.starts_with("%25]");
    return isEscaped ? text.replace(mark, escapedZoneMark.size(), "%") : text;
}

[[gnu::cold]] inline Text urlOf(const std::optional<RpcAddress>& address, std::string_view name) {
    return retrying([&] {
        return join({address ? "missive://" : "missive-client://", percentEncode(name),
                     address ? "@" : "", address ? withZoneEscaped(address->hostPort()) : ""});
    });
}

// A URL of the form [scheme://]authority[/], taken apart.
class UrlParts {
public:
    explicit UrlParts(std::string_view url) : url_(url), rest_(trimmed(url)) {
        if (const std::size_t end = rest_.find("://"); end != std::string_view::npos) {
            scheme_ = rest_.substr(0, end);
            rest_.remove_prefix(end + 3);
        }
        if (rest_.ends_with('/')) {
            rest_.remove_suffix(1);
        }
        require(rest_.find_first_of("/?#") == std::string_view::npos,
                "it may have no path, query or fragment");
        require(std::none_of(rest_.begin(), rest_.end(),
                             [](unsigned char c) { return c <= ' ' || c == 0x7f; }),
                "it may hold no blank or control character");
    }

    bool hasScheme() const noexcept { return scheme_.has_value(); }
    bool isServer() const noexcept { return schemeIs("missive") || schemeIs("spark"); }
    bool isClient() const noexcept {
        return schemeIs("missive-client") || schemeIs("spark-client");
    }
    bool hasAtSign() const noexcept { return rest_.find('@') != std::string_view::npos; }

    std::string name() const {
        const std::string_view name = rest_.substr(0, rest_.find('@'));
        require(!name.empty(), "the endpoint's name is missing");
        return percentDecode(name, url_);
    }

    RpcAddress address() const {
        const std::string_view hostPort = rest_.substr(rest_.find('@') + 1);
        const std::size_t colon = hostPort.rfind(':');
        require(colon != std::string_view::npos && !hostPort.ends_with(']'), "the port is missing");
        const std::string_view host = hostPort.substr(0, colon);
        require(host.starts_with('[') || host.find(':') == std::string_view::npos,
                "it needs one host and one port, with an IPv6 address in brackets");
        const auto port = parseNumber<std::uint16_t>(hostPort.substr(colon + 1));
        if (!port) {
            throwInvalidAddress(url_, "the port must be a number from 0 to 65535");
        }
        return {.host = normalizeHost(withZoneUnescaped(std::string(host)), url_), .port = *port};
    }

    void require(bool condition, std::string_view cause) const {
        if (!condition) {
            throwInvalidAddress(url_, cause);
        }
    }

private:
    bool schemeIs(std::string_view scheme) const noexcept {
        return equalIgnoringCase(scheme_.value_or(""), scheme);
    }

    std::string_view url_;
    std::string_view rest_;
    std::optional<std::string_view> scheme_;
};

} // namespace detail

inline RpcAddress RpcAddress::fromUrl(std::string_view url) {
    const detail::UrlParts parts(url);
    parts.require(parts.isServer() || !parts.hasScheme(), "expected missive://host:port");
    parts.require(!parts.hasAtSign(), "the address of an env names no endpoint");
    return parts.address();
}

inline std::string RpcAddress::toUrl() const {
    return "missive://" + detail::withZoneEscaped(hostPort());
}

inline RpcEndpointAddress RpcEndpointAddress::fromUrl(std::string_view url) {
    const detail::UrlParts parts(url);
    if (parts.isClient()) {
        parts.require(!parts.hasAtSign(), "expected missive-client://name");
        return {.address = std::nullopt, .name = parts.name()};
    }
    parts.require(parts.isServer() && parts.hasAtSign(), "expected missive://name@host:port");
    return {.address = parts.address(), .name = parts.name()};
}

inline std::string RpcEndpointAddress::toUrl() const {
    return detail::callCold(detail::urlOf, address, name);
}

} // namespace missive

template <>
struct std::hash<missive::RpcAddress> {
    std::size_t operator()(const missive::RpcAddress& address) const noexcept {
        return (std::hash<std::string>{}(address.host) * 31) + address.port;
    }
};

template <>
struct std::hash<missive::RpcEndpointAddress> {
    std::size_t operator()(const missive::RpcEndpointAddress& endpoint) const noexcept {
        return (std::hash<std::optional<missive::RpcAddress>>{}(endpoint.address) * 31) +
               std::hash<std::string>{}(endpoint.name);
    }
};
