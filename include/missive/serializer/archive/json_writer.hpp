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

#include <missive/api/bytes.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/serializer/archive/format.hpp>
#include <missive/serializer/archive/json_string.hpp>

namespace missive::detail::archive {

// Begins the keys that the format itself writes.
inline constexpr char jsonKeySign = '$';
inline constexpr std::string_view jsonVersionName = "version";

inline std::string jsonKeyOf(std::string_view name) {
    return jsonKeySign + std::string(name);
}

constexpr bool isBareArray(Group group) noexcept {
    return group == Group::List || group == Group::Tuple;
}

class JsonWriter {
public:
    explicit JsonWriter(ByteBuffer& out) noexcept : out_(out), start_(out.size()) {}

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
            appendQuoted(out_, {&value, 1});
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
            appendQuoted(out_, asText(run));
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
            nextName_ = jsonKeyOf(jsonVersionName);
            number(version);
        }
        return 0;
    }
    void endStruct(std::size_t) { close("}"); }

    std::size_t beginGroup(Group group, std::size_t) {
        open(isBareArray(group) ? "[" : "{");
        const std::size_t offset = out_.size() - 1 - start_;
        if (!isBareArray(group)) {
            nextName_ = jsonKeyOf(nameOf(group));
            open("[");
        }
        return offset;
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
            appendQuoted(out_, name.empty() ? join({"value", level.unnamedFields++}) : name);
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
            appendQuoted(out_, digits);
            return;
        }
        out_.append(digits);
        out_.append(digits.find_first_of(".e") == std::string_view::npos ? ".0" : "");
    }

    ByteBuffer& out_;
    std::size_t start_;
    std::vector<Level> levels_;
    std::string nextName_;
};

} // namespace missive::detail::archive
