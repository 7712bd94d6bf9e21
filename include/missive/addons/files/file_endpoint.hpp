// FileEndpoint: answers the asks for ranges of the files in a FileCatalog.
//
// It keeps nothing between asks. The disk is read by whoever encodes the reply.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include <missive/addons/files/file_catalog.hpp>
#include <missive/addons/files/file_changes.hpp>
#include <missive/addons/files/file_protocol.hpp>
#include <missive/api/rpc_endpoint.hpp>

namespace missive::detail {

// Appends the part of `span` that lies within the file, and returns it.
inline Bytes appendBytes(const File& file, const FileStatus& status, ReadRange::Span span,
                         ByteBuffer& out) {
    const std::uint64_t offset = std::min(span.offset, status.size);
    const std::uint64_t left = status.size - offset;
    // One byte past the end exposes a file that is longer than it claims, as those in /proc are.
    const std::size_t room = std::min(span.length, left + 1);
    const std::size_t start = out.size();
    std::byte* const bytes = out.extend(room);

    std::size_t filled = 0;
    for (std::size_t count = 1; count > 0 && filled < room; filled += count) {
        count = file.readSome(offset + filled, {bytes + filled, room - filled});
    }
    demand(filled == std::min(span.length, left) && file.status() == status, fileHasChanged);
    out.truncate(start + filled);
    return {bytes, filled};
}

inline void appendHeader(FileRange::Kind kind, const FileStatus& status, ByteBuffer& out) {
    std::byte* const header = out.extend(FileRange::headerSize);
    store(header, kind);
    store(header + 1, FileRange::Version{status.size,
                                         wireIdOf(asText(std::as_bytes(std::span(status.marks))))});
}

inline void appendRange(const File& file, ReadRange::Span span, ByteBuffer& out) {
    using Kind = FileRange::Kind;
    const FileStatus status = file.status();
    const bool mayChange = span.offset == 0 && mayChangeUnseen(file, status);
    const bool isWhole = status.size <= span.length;
    appendHeader(mayChange && !isWhole ? Kind::MayChange : Kind::Stable, status, out);
    const Bytes bytes = appendBytes(file, status, span, out);
    // A file of one range is read again here, which saves its reader a round trip.
    if (mayChange && isWhole) {
        ByteBuffer again;
        demand(asText(appendBytes(file, status, span, again)) == asText(bytes), fileHasChanged);
    }
}

inline void appendHashes(const File& file, ReadRange::Span span, ByteBuffer& out) {
    const FileStatus status = file.status();
    ByteBuffer range;
    std::uint64_t sum = 0;
    for (std::uint64_t done = 0; done < HashRanges::count && span.offset < status.size; ++done) {
        range.clear();
        sum += HashRanges::hashOf(appendBytes(file, status, span, range), span.offset);
        span.offset += span.length;
    }
    appendHeader(FileRange::Kind::Stable, status, out);
    store(out.extend(sizeof sum), sum);
}

template <class Unused = void>
class FileEndpoint : public RpcEndpoint<FileApi> {
public:
    FileEndpoint(std::shared_ptr<FileCatalog<Unused>> catalog, const RpcEnvConfig& config)
        : catalog_(std::move(catalog)), longestRange_(longestRange(config)) {}

    FileRange receive(const ReadRange& ask) const { return answer(ask, appendRange); }
    FileRange receive(const HashRanges& ask) const { return answer(ask, appendHashes); }

private:
    using Append = void (*)(const File& file, ReadRange::Span span, ByteBuffer& out);

    FileRange answer(const ReadRange& ask, Append append) const {
        const ReadRange::Span span{ask.span.offset, std::min(ask.span.length, longestRange_)};
        const std::size_t skipped = ask.path.starts_with(singleFiles) ? singleFiles.size() : 0;
        const std::size_t keyEnd = std::min(ask.path.find('/', skipped), ask.path.size());
        return {[root = catalog_->rootOf(ask.path.substr(0, keyEnd)),
                 relative = ask.path.substr(keyEnd), span, append](ByteBuffer& out) {
            const std::size_t start = out.size();
            try {
                append(openServed(root, relative), span, out);
            } catch (const std::runtime_error& error) {
                out.truncate(start);
                store(out.extend(1), FileRange::Kind::Refusal);
                out.append(error.what());
            }
        }};
    }

    std::shared_ptr<FileCatalog<Unused>> catalog_;
    std::uint64_t longestRange_;
};

} // namespace missive::detail
