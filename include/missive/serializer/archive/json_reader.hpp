// JsonReader: reads what JsonWriter wrote. Fields go by position, as in the binary format, so that
// messages evolve by the same rules; their names are only for people.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <missive/api/bytes.hpp>
#include <missive/api/serializer.hpp>
#include <missive/detail/base/parse_number.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/json_scanner.hpp>
#include <missive/serializer/archive/json_string.hpp>
#include <missive/serializer/archive/json_writer.hpp>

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
    std::size_t offset() const noexcept {
        return next_ < values_.size() ? values_[next_].begin : text_.size();
    }

    bool nextIs(Group group) const {
        return firstCharacter() == '{' && values_[next_].size == 1 &&
               isNamed(values_[next_ + 1], nameOf(group));
    }

    void skipTo(std::size_t later) noexcept { next_ = indexAt(later); }

    Bookmark<std::size_t> goBack(std::size_t from, std::size_t to) {
        const std::size_t index = indexAt(from);
        if (values_[index].begin != from || values_[index].after > indexAt(to)) {
            fail({"no value begins at byte ", from, " and ends before byte ", to});
        }
        return {std::exchange(next_, index), std::exchange(end_, values_[index].after)};
    }
    void resume(const Bookmark<std::size_t>& bookmark) noexcept {
        next_ = bookmark.next;
        end_ = bookmark.end;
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
                failOn("a string");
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
        OpenStruct<std::size_t> open{.end = values_[next_ - 1].after, .outerEnd = end_};
        end_ = open.end;
        if (!atEnd() && isNamed(values_[next_], jsonVersionName)) {
            open.version = number<std::uint32_t>();
        }
        if (!atEnd() && text_[values_[next_].key + 1] == jsonKeySign) {
            failOn("the fields of a struct");
        }
        return open;
    }

    void endStruct(const OpenStruct<std::size_t>& open) noexcept {
        resume({open.end, open.outerEnd});
    }

    std::size_t beginGroup(Group group) {
        if (!isBareArray(group)) {
            if (!nextIs(group)) {
                failOn(nameOf(group));
            }
            ++next_;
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

    // Whether a member of an object has one of the format's own keys.
    bool isNamed(const JsonValue& value, std::string_view name) const {
        const std::string_view key = text_.substr(value.key + 1);
        return key.starts_with(jsonKeySign) && key.substr(1).starts_with(name) &&
               key.substr(1 + name.size()).starts_with('"');
    }

    // Of the first value that begins there or later.
    std::size_t indexAt(std::size_t offset) const noexcept {
        const auto found = std::ranges::lower_bound(values_, offset, {}, &JsonValue::begin);
        return static_cast<std::size_t>(found - values_.begin());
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
