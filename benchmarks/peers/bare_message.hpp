// A message for the peers that have no serializer: the bytes of a Pair, then the payload.
#pragma once

#include <cstring>
#include <string_view>

#include "harness/checksum.hpp"

namespace bench {

template <class T>
std::string_view bytesOf(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
T fromBytes(std::string_view bytes) {
    T value{};
    std::memcpy(static_cast<void*>(&value), bytes.data(), sizeof value);
    return value;
}

inline Count answerTo(std::string_view message) {
    return answer(fromBytes<Pair>(message), digest(message.substr(sizeof(Pair))));
}

} // namespace bench
