// Strings as JSON spells them. Bytes above 127 pass unchanged in both directions, so a string that
// is not UTF-8 survives too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <missive/api/bytes.hpp>
#include <missive/detail/base/parse_number.hpp>
#include <missive/detail/base/text.hpp>

namespace missive::detail::archive {

inline void appendQuoted(ByteBuffer& out, std::string_view text) {
    out.append("\"");
    std::size_t plain = 0; // where the characters begin that need no escape
    for (std::size_t at = 0; at < text.size(); ++at) {
        const auto byte = static_cast<unsigned char>(text[at]);
        if (byte < ' ' || byte == '"' || byte == '\\') {
            std::string escape = "\\";
            if (byte < ' ') {
                appendHex(escape += 'u', byte, 4);
            } else {
                escape += text[at];
            }
            out.append(text.substr(plain, at - plain));
            out.append(escape);
            plain = at + 1;
        }
    }
    out.append(text.substr(plain));
    out.append("\"");
}

// Takes one \uXXXX from the front of `text`.
inline std::optional<char32_t> takeCodeUnit(std::string_view& text) {
    constexpr std::size_t length = 6;
    if (text.size() < length || !text.starts_with("\\u")) {
        return std::nullopt;
    }
    const auto unit = parseNumber<std::uint16_t>(text.substr(2, 4), 16);
    text.remove_prefix(length);
    return unit;
}

// Takes one such escape, or the two that UTF-16 needs above U+FFFF. Half a pair is no character.
inline std::optional<char32_t> takeCodePoint(std::string_view& text) {
    constexpr char32_t highSurrogates = 0xd800;
    constexpr char32_t lowSurrogates = 0xdc00;
    constexpr char32_t surrogatesEach = 0x400;
    const auto first = takeCodeUnit(text);
    if (!first || *first - lowSurrogates < surrogatesEach) {
        return std::nullopt;
    }
    if (*first - highSurrogates >= surrogatesEach) {
        return first;
    }
    const auto second = takeCodeUnit(text);
    if (!second || *second - lowSurrogates >= surrogatesEach) {
        return std::nullopt;
    }
    return 0x10000 + ((*first - highSurrogates) * surrogatesEach) + (*second - lowSurrogates);
}

inline void appendUtf8(std::string& text, char32_t point) {
    constexpr std::array<char32_t, 4> leadBits{0x00, 0xc0, 0xe0, 0xf0};
    unsigned following =
        unsigned{point >= 0x80} + unsigned{point >= 0x800} + unsigned{point >= 0x10000};
    text += static_cast<char>(leadBits[following] | (point >> (6 * following)));
    while (following-- > 0) {
        text += static_cast<char>(0x80U | ((point >> (6 * following)) & 0x3fU));
    }
}

// None unless it is a string, and all its escapes are valid. Its closing quote is not checked.
inline std::optional<std::string> unquote(std::string_view quoted) {
    constexpr std::string_view escapes = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    if (!quoted.starts_with('"')) {
        return std::nullopt;
    }
    std::string text;
    for (std::string_view rest = quoted.substr(1); rest.size() > 1;) {
        if (rest[0] != '\\') {
            text += rest[0];
            rest.remove_prefix(1);
        } else if (const auto known = escapes.find(rest[1]); known != std::string_view::npos) {
            text += meanings[known];
            rest.remove_prefix(2);
        } else if (const auto point = takeCodePoint(rest)) {
            appendUtf8(text, *point);
        } else {
            return std::nullopt;
        }
    }
    return text;
}

} // namespace missive::detail::archive
