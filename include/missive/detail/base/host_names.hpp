// Host names and IP literals as text: checking, normalising and classifying them.
//
// Nothing here resolves a name.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#if !defined(_WIN32)
#include <arpa/inet.h>
#include <sys/socket.h>
#endif

#include <missive/api/error.hpp>
#include <missive/detail/base/text.hpp>

namespace missive::detail {

#if defined(_WIN32)
// As in <ws2tcpip.h>, which would bring <windows.h> into every file that defines an endpoint.
extern "C" __declspec(dllimport) int __stdcall inet_pton(int family, const char* text, void* ip);
inline constexpr int ipv4Family = 2;
inline constexpr int ipv6Family = 23;
#else
inline constexpr int ipv4Family = AF_INET;
inline constexpr int ipv6Family = AF_INET6;
#endif

[[noreturn, gnu::cold]] inline void throwInvalidAddress(std::string_view input,
                                                        std::string_view cause) {
    constexpr std::size_t longestQuote = 200;
    throw RpcError(Errc::InvalidAddress,
                   join({"invalid address \"", printable(input.substr(0, longestQuote)),
                         input.size() > longestQuote ? "...\": " : "\": ", cause}));
}

constexpr std::string_view trimmed(std::string_view text) noexcept {
    constexpr std::string_view blanks = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

// Unlike std::tolower, this does not depend on the locale.
constexpr char lowerCase(char c) noexcept {
    return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
}

constexpr bool equalIgnoringCase(std::string_view text, std::string_view lower) noexcept {
    return std::equal(text.begin(), text.end(), lower.begin(), lower.end(),
                      [](char a, char b) { return lowerCase(a) == b; });
}

constexpr bool isNameCharacter(char c) noexcept {
    c = lowerCase(c);
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '.' || c == '_';
}

// An IPv6 address, or an IPv4 address mapped into IPv6.
using IpBytes = std::array<std::uint8_t, 16>;

// Takes no brackets, and ignores the zone of an IPv6 address.
[[gnu::noinline]] inline std::optional<IpBytes> parseIp(std::string_view text) noexcept {
    const bool isIpv6 = text.find(':') != text.npos;
    text = isIpv6 ? text.substr(0, text.find('%')) : text;
    std::array<char, 46> terminated{}; // INET6_ADDRSTRLEN
    // The system would stop at a NUL. Some read "0127" as decimal, where resolvers read octal.
    if (text.size() >= terminated.size() || text.find('\0') != text.npos ||
        (!isIpv6 && text.starts_with('0'))) {
        return std::nullopt;
    }
    text.copy(terminated.data(), text.size());
    IpBytes ip{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    const int parsed = isIpv6 ? inet_pton(ipv6Family, terminated.data(), ip.data())
                              : inet_pton(ipv4Family, terminated.data(), &ip[12]);
    return parsed == 1 ? std::optional(ip) : std::nullopt;
}

constexpr bool isIpv4(const IpBytes& ip) noexcept {
    return ip == IpBytes{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, ip[12], ip[13], ip[14], ip[15]};
}

constexpr bool isLoopback(const IpBytes& ip) noexcept {
    return isIpv4(ip) ? ip[12] == 127
                      : ip == IpBytes{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
}

constexpr std::string_view withoutBrackets(std::string_view host) noexcept {
    return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

[[gnu::noinline]] inline bool isLoopbackHost(std::string_view host) noexcept {
    host = withoutBrackets(host);
    return equalIgnoringCase(host, "localhost") || equalIgnoringCase(host, "localhost.") ||
           isLoopback(parseIp(host).value_or(IpBytes{}));
}

inline bool isWildcardHost(std::string_view host) noexcept {
    host = withoutBrackets(host);
    // Resolvers also take "0" and "0.0" for 0.0.0.0.
    return (host.starts_with('0') && host.find_first_not_of("0.") == std::string_view::npos) ||
           parseIp(host) == IpBytes{} || parseIp(host) == parseIp("::ffff:0.0.0.0");
}

// Lower case, except for an IPv6 zone, with neither blanks nor brackets around it.
// Errors quote `source`, the text that the host came from.
inline std::string normalizeHost(std::string_view text, std::string_view source) {
    constexpr std::size_t longestHost = 255;
    const auto isName = [](std::string_view name) {
        return !name.empty() && std::all_of(name.begin(), name.end(), isNameCharacter);
    };
    text = trimmed(text);
    std::string host(withoutBrackets(text));
    const std::size_t zone = std::min(host.find('%'), host.size());
    if (host.empty()) {
        throwInvalidAddress(source, "the host is missing");
    }
    if (host.size() > longestHost) {
        throwInvalidAddress(source, "the host is longer than 255 characters");
    }
    if (const bool hasColon = host.find(':') != host.npos; hasColon || host.size() != text.size()) {
        if (!hasColon || !parseIp(host) || (zone < host.size() && !isName(host.substr(zone + 1)))) {
            throwInvalidAddress(source, "a host with brackets or colons must be an IPv6 address");
        }
    } else if (!isName(host)) {
        throwInvalidAddress(source, "a host may hold only letters, digits, '-', '.' and '_'");
    }
    std::transform(host.data(), host.data() + zone, host.data(), lowerCase);
    return host;
}

inline std::string normalizeHost(std::string_view text) {
    return normalizeHost(text, text);
}

} // namespace missive::detail
