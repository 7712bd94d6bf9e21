// JsonReader: reads what JsonWriter wrote. Fields go by position, as in the binary format, so that
// messages evolve by the same rules; their names are only for people.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <missive/core/bytes.hpp>
#include <missive/core/parse_number.hpp>
#include <missive/core/text.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/json_scanner.hpp>
#include <missive/serializer/archive/json_writer.hpp>
#include <missive/serializer/serializer.hpp>

namespace missive::detail::archive {

class JsonReader {
public:
    JsonReader(Bytes in, const DecodeLimits& limits)
        : text_(asText(in)), values_(JsonScanner::scan(text_, limits.maxNesting)),
          end_(values_.size()) {}

    bool atEnd() const noexcept { return next_ == end_; }
    std::size_t bytesLeft() const noexcept {
        return atEnd() ? 0 : text_.size() - values_[next_].begin;
    }

    template <class T>
    T number() {
        const auto value = parse<T>(peekScalar());
        if (!value) {
            failOn(describeNumber<T>());
        }
        ++next_;
        return *value;
    }

    template <class T>
    Bytes numbers() {
        run_.clear();
        if constexpr (std::is_same_v<T, char>) {
            const auto text = unquote(peekScalar());
            if (!text) {
                failOn("a string, with no \\u escape above 007f,");
            }
            run_.append(*text);
            ++next_;
        } else {
            for (std::size_t left = enter('[', "a list"); left > 0; --left) {
                detail::store(run_.extend(sizeof(T)), number<T>());
            }
        }
        return run_.bytes();
    }

    OpenStruct<std::size_t> beginStruct() {
        enter('{', "a struct");
        OpenStruct<std::size_t> open{.outerEnd = std::exchange(end_, values_[next_ - 1].after)};
        if (nextIsNamed(jsonVersionKey)) {
            open.version = number<std::uint32_t>();
        }
        if (!atEnd() && text_[values_[next_].key + 1] == jsonKeySign) {
            failOn("the fields of a struct");
        }
        return open;
    }

    void endStruct(const OpenStruct<std::size_t>& open) noexcept {
        next_ = std::exchange(end_, open.outerEnd);
    }

    std::size_t beginGroup(Group group) {
        if (!isBareArray(group) &&
            (enter('{', nameOf(group)) != 1 || !nextIsNamed(jsonKeyOf(group)))) {
            failOn(nameOf(group));
        }
        return enter('[', nameOf(group));
    }

private:
    char firstCharacter() const noexcept { return atEnd() ? '\0' : text_[values_[next_].begin]; }

    // Empty unless a number, a word or a string comes next.
    std::string_view peekScalar() const {
        const bool isScalar = !atEnd() && firstCharacter() != '[' && firstCharacter() != '{';
        return isScalar ? text_.substr(values_[next_].begin, values_[next_].size) : "";
    }

    bool nextIsNamed(std::string_view name) const {
        return !atEnd() && text_.substr(values_[next_].key).starts_with(join({"\"", name, "\""}));
    }

    // Returns the number of children.
    std::size_t enter(char bracket, std::string_view expected) {
        if (firstCharacter() != bracket) {
            failOn(expected);
        }
        return values_[next_++].size;
    }

    template <class T>
    static std::optional<T> parse(std::string_view text) {
        if constexpr (std::is_same_v<T, bool>) {
            return text == "true" || text == "false" ? std::optional(text == "true") : std::nullopt;
        } else if constexpr (std::is_same_v<T, char>) {
            const auto letters = unquote(text);
            return letters && letters->size() == 1 ? std::optional(letters->front()) : std::nullopt;
        } else if constexpr (std::is_integral_v<T>) {
            return parseNumber<T>(text);
        } else if (text == R"("inf")" || text == R"("-inf")" || text == R"("nan")" ||
                   text == R"("-nan")") {
            return parseNumber<T>(text.substr(1, text.size() - 2));
        } else {
            // An integer might be rounded on the way in.
            return text.find_first_of(".eE") != std::string_view::npos ? parseNumber<T>(text)
                                                                       : std::nullopt;
        }
    }

    template <class T>
    static std::string describeNumber() {
        if (std::is_same_v<T, bool> || std::is_same_v<T, char>) {
            return std::is_same_v<T, bool> ? "true or false" : "one character";
        }
        const char* const sign = std::is_signed_v<T> ? "an integer" : "an unsigned integer";
        return join(
            {std::is_floating_point_v<T> ? "a fraction" : sign, " of ", 8 * sizeof(T), " bits"});
    }

    static std::optional<std::string> unquote(std::string_view quoted) {
        constexpr std::string_view escapes = "\"\\/bfnrt";
        constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
        if (!quoted.starts_with('"')) {
            return std::nullopt;
        }
        std::string text;
        for (std::size_t at = 1; at + 1 < quoted.size(); ++at) {
            if (quoted[at] != '\\') {
                text += quoted[at];
            } else if (const auto known = escapes.find(quoted[++at]);
                       known != std::string_view::npos) {
                text += meanings[known];
            } else if (const auto code = parseNumber<std::uint8_t>(quoted.substr(at + 1, 4), 16);
                       quoted[at] == 'u' && code && *code < 0x80) {
                text += static_cast<char>(*code);
                at += 4;
            } else {
                return std::nullopt;
            }
        }
        return text;
    }

    [[noreturn]] void failOn(std::string_view expected) const {
        if (atEnd()) {
            fail({"expected ", expected, " but found no more values"});
        }
        constexpr std::size_t longestQuote = 24;
        const std::size_t at = values_[next_].begin;
        fail({"expected ", expected, " at byte ", at, " but found ",
              printable(text_.substr(at, longestQuote))});
    }

    std::string_view text_;
    std::vector<JsonValue> values_;
    std::size_t next_ = 0;
    std::size_t end_; // of the innermost struct
    ByteBuffer run_;
};

} // namespace missive::detail::archive
