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

#include <missive/api/error.hpp>
#include <missive/detail/base/parse_number.hpp>
#include <missive/detail/base/text.hpp>

namespace missive::detail {

[[noreturn]] inline void throwInvalidAddress(std::string_view input, std::string_view cause) {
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

// Four decimal parts. A leading zero is refused, because resolvers read it as octal.
inline std::optional<std::uint32_t> parseIpv4(std::string_view text) noexcept {
    std::uint32_t address = 0;
    for (int partsLeft = 3; partsLeft >= 0; --partsLeft) {
        const std::size_t dot = text.find('.');
        const std::string_view part = text.substr(0, dot);
        const auto byte = parseNumber<std::uint8_t>(part);
        if (!byte || (part.size() > 1 && part[0] == '0') ||
            (dot == std::string_view::npos) != (partsLeft == 0)) {
            return std::nullopt;
        }
        address = (address << 8U) | *byte;
        text.remove_prefix(dot + 1);
    }
    return address;
}

using Ipv6Groups = std::array<std::uint16_t, 8>;

// Reads groups separated by single colons, the last two perhaps written as IPv4, and counts them.
inline std::optional<std::size_t> parseGroups(std::string_view text, Ipv6Groups& groups) noexcept {
    std::size_t count = 0;
    for (bool more = !text.empty(); more;) {
        if (const auto ipv4 = parseIpv4(text); ipv4 && count + 2 <= groups.size()) {
            groups[count++] = static_cast<std::uint16_t>(*ipv4 >> 16U);
            groups[count++] = static_cast<std::uint16_t>(*ipv4);
            break;
        }
        const std::string_view digits = text.substr(0, text.find(':'));
        const auto group = parseNumber<std::uint16_t>(digits, 16);
        if (!group || digits.size() > 4 || count == groups.size()) {
            return std::nullopt;
        }
        groups[count++] = *group;
        more = digits.size() < text.size();
        text.remove_prefix(digits.size() + (more ? 1 : 0));
    }
    return count;
}

// Takes no brackets, and ignores a zone.
inline std::optional<Ipv6Groups> parseIpv6(std::string_view text) noexcept {
    text = text.substr(0, text.find('%'));
    Ipv6Groups groups{};
    const std::size_t gap = text.find("::");
    const auto before = parseGroups(text.substr(0, gap), groups);
    if (gap == std::string_view::npos) {
        return before == groups.size() ? std::optional(groups) : std::nullopt;
    }
    Ipv6Groups tail{};
    const auto after = parseGroups(text.substr(gap + 2), tail);
    if (!before || !after || *before + *after >= groups.size() || text.find('.') < gap) {
        return std::nullopt;
    }
    std::copy_n(tail.begin(), *after, groups.end() - *after);
    return groups;
}

constexpr std::string_view withoutBrackets(std::string_view host) noexcept {
    return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

// The IPv4 address that a literal stands for, plain or mapped into IPv6.
inline std::optional<std::uint32_t> ipv4Of(std::string_view host) noexcept {
    const auto groups = parseIpv6(host);
    if (groups && *groups == Ipv6Groups{0, 0, 0, 0, 0, 0xffff, (*groups)[6], (*groups)[7]}) {
        return (std::uint32_t{(*groups)[6]} << 16U) | (*groups)[7];
    }
    return parseIpv4(host);
}

inline bool isLoopbackHost(std::string_view host) noexcept {
    host = withoutBrackets(host);
    return equalIgnoringCase(host, "localhost") || equalIgnoringCase(host, "localhost.") ||
           ipv4Of(host).value_or(0) >> 24U == 127 ||
           parseIpv6(host) == Ipv6Groups{0, 0, 0, 0, 0, 0, 0, 1};
}

inline bool isWildcardHost(std::string_view host) noexcept {
    host = withoutBrackets(host);
    // Resolvers also take "0" and "0.0" for 0.0.0.0.
    return (host.starts_with('0') && host.find_first_not_of("0.") == std::string_view::npos) ||
           ipv4Of(host) == 0U || parseIpv6(host) == Ipv6Groups{};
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
    if (host.size() != text.size() || host.find(':') != std::string::npos) {
        if (!parseIpv6(host) || (zone < host.size() && !isName(host.substr(zone + 1)))) {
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
