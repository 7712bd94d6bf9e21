// parseNumber: text as a number, whatever the locale.
#pragma once

#include <charconv>
#include <concepts>
#include <memory>
#include <optional>
#include <string_view>

namespace missive::detail {

// None unless the whole text is a number that fits. A base may be given for integers.
template <class Number>
std::optional<Number> parseNumber(std::string_view text, std::same_as<int> auto... base) noexcept {
    Number number{};
    const char* const end = std::to_address(text.end());
    const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number, base...);
    return error == std::errc{} && stop == end ? std::optional(number) : std::nullopt;
}

} // namespace missive::detail
