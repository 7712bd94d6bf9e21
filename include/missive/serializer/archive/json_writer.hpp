// JsonWriter: spells values as JSON on one line. A struct is an object, a list or tuple is an
// array, and any other group is an array under its name: {"$optional":[5]}.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <missive/core/bytes.hpp>
#include <missive/core/text.hpp>
#include <missive/serializer/archive/format.hpp>

namespace missive::detail::archive {

// Begins the keys that the format itself writes.
inline constexpr char jsonKeySign = '$';
inline constexpr std::string_view jsonVersionKey = "$version";

inline std::string jsonKeyOf(Group group) {
    return jsonKeySign + std::string(nameOf(group));
}

constexpr bool isBareArray(Group group) noexcept {
    return group == Group::List || group == Group::Tuple;
}

class JsonWriter {
public:
    explicit JsonWriter(ByteBuffer& out) noexcept : out_(out) {}

    // A user's name must not be taken for one of the format's own.
    void nameNext(std::string_view name) {
        nextName_ = join({name.starts_with(jsonKeySign) ? "_" : "", name});
    }

    template <class T>
    void number(T value) {
        beginValue();
        if constexpr (std::is_same_v<T, bool>) {
            out_.append(value ? "true" : "false");
        } else if constexpr (std::is_same_v<T, char>) {
            quote({&value, 1});
        } else if constexpr (std::is_integral_v<T>) {
            out_.append(std::to_string(value));
        } else {
            appendFloat(value);
        }
    }

    template <class T>
    void numbers(Bytes run) {
        if constexpr (std::is_same_v<T, char>) {
            beginValue();
            quote(asText(run));
        } else {
            open("[");
            for (; !run.empty(); run = run.subspan(sizeof(T))) {
                number(detail::load<T>(run.data()));
            }
            close("]");
        }
    }

    std::size_t beginStruct(std::uint32_t version) {
        open("{");
        if (version != 0) {
            nextName_ = jsonVersionKey;
            number(version);
        }
        return 0;
    }
    void endStruct(std::size_t) { close("}"); }

    void beginGroup(Group group, std::size_t) {
        if (!isBareArray(group)) {
            open("{");
            nextName_ = jsonKeyOf(group);
        }
        open("[");
    }

    void endGroup(Group group) {
        close("]");
        if (!isBareArray(group)) {
            close("}");
        }
    }

private:
    struct Level {
        bool isObject = false;
        bool isEmpty = true;
        std::size_t unnamedFields = 0;
    };

    void open(std::string_view bracket) {
        beginValue();
        out_.append(bracket);
        levels_.push_back({.isObject = bracket == "{"});
    }

    void close(std::string_view bracket) {
        out_.append(bracket);
        levels_.pop_back();
    }

    void beginValue() {
        const std::string name = std::exchange(nextName_, {});
        if (levels_.empty()) {
            return;
        }
        Level& level = levels_.back();
        out_.append(std::exchange(level.isEmpty, false) ? "" : ",");
        if (level.isObject) {
            quote(name.empty() ? join({"value", level.unnamedFields++}) : name);
            out_.append(":");
        }
    }

    // The shortest digits that read back exactly. JSON has no number for "inf" or "nan".
    template <class T>
    void appendFloat(T value) {
        std::array<char, 32> buffer{};
        const std::string_view digits(
            buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
        if (!std::isfinite(value)) {
            quote(digits);
            return;
        }
        out_.append(digits);
        out_.append(digits.find_first_of(".e") == std::string_view::npos ? ".0" : "");
    }

    // Bytes above 127 pass unchanged, so a string that is not UTF-8 survives too.
    void quote(std::string_view text) {
        std::string quoted = "\"";
        for (const char c : text) {
            if (static_cast<unsigned char>(c) < ' ') {
                appendHex(quoted += "\\u", static_cast<unsigned char>(c), 4);
            } else {
                (quoted += c == '"' || c == '\\' ? "\\" : "") += c;
            }
        }
        out_.append(quoted += '"');
    }

    ByteBuffer& out_;
    std::vector<Level> levels_;
    std::string nextName_;
};

} // namespace missive::detail::archive
