// ArchiveSerializer: encode and decode for a format, through a fresh archive per message.
#pragma once

#include <missive/api/bytes.hpp>
#include <missive/api/serializer.hpp>
#include <missive/serializer/archive/input_archive.hpp>
#include <missive/serializer/archive/output_archive.hpp>
#include <missive/serializer/archive/shapes.hpp>

namespace missive::detail::archive {

template <class Format>
struct ArchiveSerializer {
    using OutputArchive = archive::OutputArchive<Format>;
    using InputArchive = archive::InputArchive<Format>;

    // If it throws, part of the value may have been appended.
    template <Archivable<OutputArchive> T>
    static void encode(const T& value, ByteBuffer& out) {
        OutputArchive(out).writeMessage(value);
    }

    // If it throws, the target is valid but may be partly filled.
    template <Archivable<InputArchive> T>
    static void decode(Bytes in, T& target, const DecodeLimits& limits) {
        InputArchive(in, limits).readMessage(target);
    }
};

} // namespace missive::detail::archive
