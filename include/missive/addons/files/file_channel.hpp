// FileChannel: reads a served file from start to end.
//
// Promises: the bytes are all from one version of the file, and the last of them is given only
// once that is certain. Anything else throws RpcError, at that read and every later one.
// Threads: one at a time. It may outlive its env.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include <missive/api/any_ref.hpp>

namespace missive {

namespace detail {

class FileSource {
public:
    FileSource() = default;
    FileSource(const FileSource&) = delete;
    FileSource& operator=(const FileSource&) = delete;
    virtual ~FileSource() = default;

    virtual std::size_t read(std::span<std::byte> into) = 0;
    virtual std::uint64_t size() = 0;
};

} // namespace detail

class FileChannel {
public:
    // Blocks for at least one byte, and returns how many it gave: 0 at the end of the file.
    std::size_t read(std::span<std::byte> into) { return source_->read(into); }
    std::size_t read(std::span<char> into) { return read(std::as_writable_bytes(into)); }

    // Of the whole file. Before the first read this blocks, and throws, like one.
    std::uint64_t size() { return source_->size(); }

private:
    friend detail::Access;

    explicit FileChannel(std::unique_ptr<detail::FileSource> source) : source_(std::move(source)) {}

    std::unique_ptr<detail::FileSource> source_;
};

} // namespace missive
