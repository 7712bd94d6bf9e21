// JsonScanner: checks the structure of hostile JSON text and lists its values, without recursion.
//
// What a number, a word or an escape means is left to whoever reads that value.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include <missive/serializer/archive/format.hpp>

namespace missive::detail::archive {

// Values are listed in the order in which they begin, so children follow their parent.
struct JsonValue {
    std::uint32_t key = 0;   // the offset of its name, within an object
    std::uint32_t begin = 0; // the offset of its text
    std::uint32_t size = 0;  // how many children it has, or else how long its text is
    std::uint32_t after = 0; // the index of the value after it and its children
};

class JsonScanner {
public:
    static std::vector<JsonValue> scan(std::string_view text, std::size_t maxNesting) {
        if (text.size() >= std::numeric_limits<std::uint32_t>::max()) {
            fail({"JSON text of 4 GiB or more cannot be read"});
        }
        JsonScanner scanner(text, maxNesting);
        do {
            scanner.scanValue();
        } while (scanner.findNextValue());
        return std::move(scanner.values_);
    }

private:
    // maxNesting counts structs, and containers lie between one struct and the next.
    static constexpr std::size_t bracketsPerLevel = 16;

    JsonScanner(std::string_view text, std::size_t maxNesting) noexcept
        : text_(text), maxNesting_(maxNesting) {}

    void scanValue() {
        JsonValue value;
        if (!open_.empty()) {
            ++values_[open_.back()].size;
            if (closer() == '}') {
                value.key = skipBlanks();
                skipString();
                expect(':');
            }
        }
        value.begin = skipBlanks();
        value.after = static_cast<std::uint32_t>(values_.size() + 1);
        if (accept('{') || accept('[')) {
            if (open_.size() / bracketsPerLevel > maxNesting_) {
                fail({"JSON text is nested deeper than maxNesting (", maxNesting_, ") allows"});
            }
            open_.push_back(values_.size());
        } else {
            text_.substr(at_).starts_with('"') ? skipString() : skipWord();
            value.size = static_cast<std::uint32_t>(at_ - value.begin);
        }
        values_.push_back(value);
    }

    // Passes closing brackets and a comma. False at the end of the text.
    bool findNextValue() {
        while (!open_.empty() && accept(closer())) {
            values_[open_.back()].after = static_cast<std::uint32_t>(values_.size());
            open_.pop_back();
        }
        if (open_.empty()) {
            if (skipBlanks() != text_.size()) {
                failOn("the end");
            }
            return false;
        }
        if (values_[open_.back()].size > 0) {
            expect(',');
        }
        return true;
    }

    char closer() const { return text_[values_[open_.back()].begin] == '{' ? '}' : ']'; }

    std::uint32_t skipBlanks() noexcept {
        at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
        return static_cast<std::uint32_t>(at_);
    }

    void skipString() {
        expect('"');
        while (at_ < text_.size() && text_[at_] != '"') {
            at_ += text_[at_] == '\\' ? 2 : 1;
        }
        expect('"');
    }

    void skipWord() {
        const std::size_t end = std::min(text_.find_first_of(" \t\r\n,:[]{}\"", at_), text_.size());
        if (end == at_) {
            failOn("a value");
        }
        at_ = end;
    }

    bool accept(char c) noexcept {
        const bool found = text_.substr(skipBlanks()).starts_with(c);
        at_ += found ? 1 : 0;
        return found;
    }

    void expect(char c) {
        if (!accept(c)) {
            failOn(join({"'", std::string_view(&c, 1), "'"}));
        }
    }

    [[noreturn]] void failOn(std::string_view expected) const {
        fail({"malformed JSON: expected ", expected, " at byte ", at_});
    }

    std::string_view text_;
    std::size_t maxNesting_;
    std::size_t at_ = 0;
    std::vector<JsonValue> values_;
    std::vector<std::size_t> open_; // the arrays and objects that have not closed yet
};

} // namespace missive::detail::archive
