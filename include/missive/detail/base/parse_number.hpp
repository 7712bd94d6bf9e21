// parseNumber: text as a number, whatever the locale.
#pragma once

#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <concepts>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace missive::detail {

// None unless the whole text is a number that fits. A base may be given for integers.
template <class Number, std::same_as<int>... Base>
std::optional<Number> parseNumber(std::string_view text, Base... base) noexcept {
    Number number{};
    const char* const end = std::to_address(text.end());
    const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number, base...);
    return error == std::errc{} && stop == end ? std::optional(number) : std::nullopt;
}

#if defined(_LIBCPP_VERSION) && _LIBCPP_VERSION < 200000
// That library has no from_chars for these types.
template <std::floating_point Number>
std::optional<Number> parseNumber(std::string_view text) {
    static const locale_t classic = newlocale(LC_ALL_MASK, "C", nullptr);
    const std::string terminated(text);
    char* stop = nullptr;
    errno = 0;
    const Number number = std::same_as<Number, float>
                              ? strtof_l(terminated.c_str(), &stop, classic)
                              : strtod_l(terminated.c_str(), &stop, classic);
    const bool fits = errno == 0 || std::fpclassify(number) == FP_SUBNORMAL;
    return fits && !text.empty() && stop == std::to_address(terminated.end())
               ? std::optional(number)
               : std::nullopt;
}
#endif

} // namespace missive::detail
