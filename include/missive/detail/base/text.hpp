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

inline void appendHex(std::string& text, std::uint64_t value, unsigned digits) {
    constexpr std::string_view alphabet = "0123456789abcdef";
    text.append(digits, '0');
    for (auto digit = text.rbegin(); digits-- > 0; ++digit, value >>= 4U) {
        *digit = alphabet[value & 0xfU];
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
[[gnu::noinline, gnu::cold]] inline std::string printable(std::string_view text) {
    return retrying([text] { return escapeControls(text); });
}

// One piece of a sentence: text, a number or a duration.
class Phrase {
public:
    Phrase(const char* text) : text_(text) {}
    Phrase(std::string_view text) : text_(text) {}
    Phrase(const std::string& text) : text_(text) {}
    template <std::integral Number>
    Phrase(Number number) : number_(static_cast<std::int64_t>(number)), isNumber_(true) {}
    Phrase(std::chrono::nanoseconds time) : text_(" ns"), number_(time.count()), isNumber_(true) {
        for (const char* unit : {" us", " ms", " s"}) {
            if (number_ % 1000 != 0) {
                break;
            }
            number_ /= 1000;
            text_ = unit;
        }
    }

    void appendTo(std::string& sentence) const {
        if (isNumber_) {
            sentence += std::to_string(number_);
        }
        sentence += text_;
    }

private:
    std::string_view text_;
    std::int64_t number_ = 0;
    bool isNumber_ = false;
};

// Out of line, because chains of `+` would otherwise be most of the library's object code.
[[gnu::noinline, gnu::cold]] inline std::string join(std::initializer_list<Phrase> phrases) {
    return retrying([phrases] {
        std::string sentence;
        for (const Phrase& phrase : phrases) {
            phrase.appendTo(sentence);
        }
        return sentence;
    });
}

} // namespace missive::detail
