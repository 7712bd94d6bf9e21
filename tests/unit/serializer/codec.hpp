// Encoding as one type and decoding as another, for the serializers' tests.
#pragma once

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>

#include <missive/api/bytes.hpp>
#include <missive/api/config.hpp>
#include <missive/serializer/cereal_serializer.hpp>
#include <missive/serializer/json_serializer.hpp>

namespace serializer_test {

inline missive::DecodeLimits defaultLimits() {
    static const missive::RpcEnvConfig config;
    return {.maxNesting = config.maxNesting, .maxDecodeExpansion = config.maxDecodeExpansion};
}

template <class Serializer>
struct Codec {
    static std::string encode(const auto& value) {
        missive::ByteBuffer out;
        Serializer::encode(value, out);
        return std::string(missive::asText(out.bytes()));
    }

    template <class T>
    static void decodeInto(T& target, std::string_view payload,
                           const missive::DecodeLimits& limits = defaultLimits()) {
        // An exact copy on the heap, so that AddressSanitizer sees any read past the end.
        missive::ByteBuffer in;
        in.reserve(payload.size());
        in.append(payload);
        Serializer::decode(in.bytes(), target, limits);
    }

    template <class T>
    static T decode(std::string_view payload,
                    const missive::DecodeLimits& limits = defaultLimits()) {
        auto target = T();
        decodeInto(target, payload, limits);
        return target;
    }

    template <class To>
    static To convert(const auto& value) {
        return decode<To>(encode(value));
    }

    template <class T>
    static bool survives(const T& value) {
        return convert<T>(value) == value;
    }

    // Why decoding failed; empty if it did not.
    template <class T>
    static std::string refusal(std::string_view payload,
                               const missive::DecodeLimits& limits = defaultLimits()) {
        try {
            decode<T>(payload, limits);
            return "";
        } catch (const std::exception& error) {
            return error.what();
        }
    }

    template <class To>
    static bool refuses(const auto& value) {
        return !refusal<To>(encode(value)).empty();
    }
};

using Binary = Codec<missive::CerealSerializer>;
using Json = Codec<missive::JsonSerializer>;

inline bool mentions(std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
}

} // namespace serializer_test
