// Checks of an RpcError's code and text, which report at the caller's line.
#pragma once

#include <functional>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include <missive/endpoint.hpp>

namespace support {

using Phrases = std::vector<std::string>;
using Place = std::source_location;

inline bool mentions(std::string_view text, std::string_view phrase) {
    return text.find(phrase) != std::string_view::npos;
}

inline void checkMentions(const std::string& text, const Phrases& phrases,
                          Place place = Place::current()) {
    for (const std::string& phrase : phrases) {
        if (!mentions(text, phrase)) {
            ADD_FAIL_CHECK_AT(place.file_name(), static_cast<int>(place.line()),
                              "\"" << phrase << "\" is not in: " << text);
        }
    }
}

inline void checkError(const missive::RpcError& error, missive::Errc code,
                       const Phrases& phrases = {}, Place place = Place::current()) {
    const std::string text = error.what();
    if (error.code() != code) {
        ADD_FAIL_CHECK_AT(place.file_name(), static_cast<int>(place.line()),
                          "expected " << code << ", got " << error.code() << ": " << text);
    }
    checkMentions(text, phrases, place);
}

inline missive::RpcError checkFails(const std::function<void()>& action, missive::Errc code,
                                    const Phrases& phrases = {}, Place place = Place::current()) {
    try {
        action();
    } catch (const missive::RpcError& error) {
        checkError(error, code, phrases, place);
        return error;
    }
    ADD_FAIL_CHECK_AT(place.file_name(), static_cast<int>(place.line()),
                      "expected " << code << ", got success");
    return {code, "it succeeded"};
}

template <class R>
missive::RpcError checkFails(const missive::Future<R>& future, missive::Errc code,
                             const Phrases& phrases = {}, Place place = Place::current()) {
    return checkFails([&] { future.get(); }, code, phrases, place);
}

// "ok", or the name of the error's code.
template <class R>
std::string outcomeOf(const missive::Result<R>& result) {
    return std::string(result ? "ok" : missive::errcName(result.error().code()));
}

} // namespace support
