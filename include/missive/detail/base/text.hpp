// Putting names, durations and foreign text into error messages and log lines.
//
// Failures are reported with these, so join() and printable() wait for memory: see allocation.hpp.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include <missive/detail/base/allocation.hpp>

namespace missive::detail {

using Text = Retrying<std::string>;

[[gnu::noinline]] inline void appendHex(std::string& text, std::uint64_t value, unsigned digits) {
    constexpr std::string_view alphabet = "0123456789abcdef";

    while (digits-- > 0) {
        text += alphabet[(value >> (4 * digits)) & 0xfU];
    }
}

inline std::string escapeControls(std::string_view text) {
    std::string safe;
    std::size_t escaping = 0;
    for (; !text.empty(); text.remove_prefix(1)) {
        const auto byte = static_cast<unsigned char>(text[0]);
        if (byte < 0x20 || byte == 0x7f) {
            escaping = 1;
        } else if (byte == 0xc2 && text.size() > 1 && (text[1] & 0xe0) == 0x80) {
            escaping = 2;
        } else if (text.starts_with("\xe2\x80\xa8") || text.starts_with("\xe2\x80\xa9")) {
            escaping = 3;
        }
        if (escaping > 0) {
            --escaping;
            appendHex(safe += "\\x", byte, 2);
        } else {
            safe += text[0];
        }
    }
    return safe;
}

// Escapes control characters, C1 and Unicode line breaks included, so that text from a user or a
// peer can neither forge a line nor drive a terminal.
[[gnu::noinline, gnu::cold]] inline Text printable(std::string_view text) {
    return retrying([text] { return escapeControls(text); });
}

// One piece of a sentence: text, a number or a duration.
class Phrase {
public:
    Phrase(const char* text) : Phrase(std::string_view(text)) {}
    Phrase(const std::string& text) : Phrase(std::string_view(text)) {}
    Phrase(std::string_view text)
        : text_(text.data()), number_(static_cast<std::int64_t>(text.size())) {}
    template <std::integral Number>
    Phrase(Number number) : number_(static_cast<std::int64_t>(number)), kind_(Kind::Number) {}
    Phrase(std::chrono::nanoseconds time) : number_(time.count()), kind_(Kind::Time) {}

    void appendTo(std::string& sentence) const {
        if (kind_ == Kind::Text) {
            sentence.append(text_, static_cast<std::size_t>(number_));
            return;
        }
        std::int64_t number = number_;
        const char* unit = kind_ == Kind::Time ? " ns" : "";
        for (const char* larger : {" us", " ms", " s"}) {
            if (kind_ == Kind::Time && number % 1000 == 0) {
                number /= 1000;
                unit = larger;
            }
        }
        (sentence += std::to_string(number)) += unit;
    }

private:
    enum class Kind : std::uint8_t { Text, Number, Time };

    const char* text_ = "";
    std::int64_t number_; // for a text, its length
    Kind kind_ = Kind::Text;
};

using Phrases = std::initializer_list<Phrase>;

// Out of line, because chains of `+` would otherwise be most of the library's object code.
[[gnu::noinline, gnu::cold]] inline Text join(Phrases phrases) {
    return retrying([phrases] {
        std::string sentence;
        for (const Phrase& phrase : phrases) {
            phrase.appendTo(sentence);
        }
        return sentence;
    });
}

} // namespace missive::detail
