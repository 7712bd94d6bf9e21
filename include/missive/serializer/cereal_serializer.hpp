// CerealSerializer: the default serializer. It takes plain aggregates apart by itself, and other
// types describe themselves with ordinary cereal functions.
//
// Promises: fields appended to a struct are skipped by old readers and keep their defaults in new
// ones. A field of another shape throws and is never misread. No input crashes the decoder, hangs
// it, or makes it allocate more than DecodeLimits allows.
// Not promised: anything about a count that a user's own function reads as a plain number.
// docs/messages.md lists the types that travel, and docs/payload-format.md their bytes.
#pragma once

#include <string_view>

#include <missive/serializer/archive/archive_serializer.hpp>
#include <missive/serializer/archive/binary_format.hpp>

namespace missive {

struct CerealSerializer;

namespace detail::archive {

struct BinaryFormat {
    using Serializer = CerealSerializer;
    using Writer = BinaryWriter;
    using Reader = BinaryReader;
    static constexpr bool isText = false;
};

} // namespace detail::archive

struct CerealSerializer : detail::archive::ArchiveSerializer<detail::archive::BinaryFormat> {
    static constexpr std::string_view name = "cereal";
};

} // namespace missive
