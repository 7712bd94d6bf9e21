// Pieces of payloads that no writer would produce.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace serializer_test {

inline constexpr char listMark = 0x30;
inline constexpr char tupleMark = 0x31;
inline constexpr char mapMark = 0x32;
inline constexpr char optionalMark = 0x33;
inline constexpr char backReferenceMark = 0x37;
inline constexpr char stringMark = 0x2b;
inline constexpr char structMark = 0x40;

inline std::string header(char mark, std::size_t length) {
    const auto narrow = static_cast<std::uint32_t>(length);
    return mark + std::string(reinterpret_cast<const char*>(&narrow), sizeof narrow);
}

// Structs, each of which holds the next behind `link`, around an empty one.
inline std::string nested(std::size_t depth, const std::string& link) {
    std::string payload;
    for (; depth > 0; --depth) {
        payload += header(structMark, depth * (link.size() + 5)) + link;
    }
    return payload + header(structMark, 0);
}

} // namespace serializer_test
