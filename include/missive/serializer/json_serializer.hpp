// JsonSerializer: the same types as CerealSerializer, as text that can be read while debugging.
//
// It shares that serializer's archives, and so its promises, except that text does not record the
// width of a number: one that fits is accepted. cereal's own JSON archives are not used, because
// the RapidJSON behind them misreads some numbers and does not build with every compiler.
#pragma once

#include <string_view>

#include <missive/serializer/archive/archive_serializer.hpp>
#include <missive/serializer/archive/json_reader.hpp>
#include <missive/serializer/archive/json_writer.hpp>

namespace missive {

struct JsonSerializer;

namespace detail::archive {

struct JsonFormat {
    using Serializer = JsonSerializer;
    using Writer = JsonWriter;
    using Reader = JsonReader;
    static constexpr bool isText = true;
};

} // namespace detail::archive

struct JsonSerializer : detail::archive::ArchiveSerializer<detail::archive::JsonFormat> {
    static constexpr std::string_view name = "cereal-json";
};

} // namespace missive
