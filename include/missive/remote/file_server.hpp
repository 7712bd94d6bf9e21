// FileServer: the files and directories that an env offers to its peers.
//
// Promises: only regular files are served, and none from outside what was added, by `..` or by a
// link, whatever changes meanwhile. A peer never learns a path of this machine.
// Threads: any. Copies are handles on the same server, and may outlive the env.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <missive/core/file_changes.hpp>
#include <missive/core/fork.hpp>
#include <missive/remote/file_protocol.hpp>

namespace missive {

namespace detail {

inline constexpr std::string_view singleFiles = "files/";

// The real path of each entry, by the path of its URI: "files/NAME", or a directory's prefix.
struct FileCatalog {
    // For the owner's changes, which may come from a child process.
    std::unique_lock<std::mutex> lockToChange() {
        if (origin.isInherited()) {
            throw RpcError(Errc::EnvStopped, Cause::inherited().text);
        }
        return std::unique_lock(mutex);
    }

    ProcessStamp origin;
    std::mutex mutex;
    std::map<std::string, std::string, std::less<>> roots;
};

// `relative` comes from a peer. It is empty, or begins with a slash.
inline File openServed(const std::string& root, const std::string& relative) {
    demand(!root.empty(), noSuchFile);
    demand(relative.find('\0') == relative.npos && (relative + '/').find("/../") == relative.npos,
           noSuchFile);
    const std::string path = realPath(root + relative);
    demand(path == root || path.starts_with(root.ends_with('/') ? root : root + '/'), noSuchFile);
    // Checked before as well as after, since merely opening a device may have an effect.
    demand(kindAt(path) == FileKind::Regular, notRegular);
    return File::openBeneath(root, path);
}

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
    const bool isUnsettled = span.offset == 0 && mayChangeUnseen(file, status);
    const bool isWhole = status.size <= span.length;
    appendHeader(isUnsettled && !isWhole ? Kind::Unsettled : Kind::Settled, status, out);
    const Bytes bytes = appendBytes(file, status, span, out);
    // A file of one range is read again here, which saves its reader a round trip.
    if (isUnsettled && isWhole) {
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
    appendHeader(FileRange::Kind::Settled, status, out);
    store(out.extend(sizeof sum), sum);
}

class FileEndpoint : public RpcEndpoint<FileApi> {
public:
    FileEndpoint(std::shared_ptr<FileCatalog> catalog, const RpcEnvConfig& config)
        : catalog_(std::move(catalog)), longestRange_(longestRange(config)) {}

    FileRange receive(const ReadRange& ask) const { return answer(ask, appendRange); }
    FileRange receive(const HashRanges& ask) const { return answer(ask, appendHashes); }

private:
    using Append = void (*)(const File& file, ReadRange::Span span, ByteBuffer& out);

    FileRange answer(const ReadRange& ask, Append append) const {
        const ReadRange::Span span{ask.span.offset, std::min(ask.span.length, longestRange_)};
        const std::size_t skipped = ask.path.starts_with(singleFiles) ? singleFiles.size() : 0;
        const std::size_t keyEnd = std::min(ask.path.find('/', skipped), ask.path.size());
        return {[root = rootOf(ask.path.substr(0, keyEnd)), relative = ask.path.substr(keyEnd),
                 span, append](ByteBuffer& out) {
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

    std::string rootOf(const std::string& key) const {
        const std::lock_guard guard(catalog_->mutex);
        const auto found = catalog_->roots.find(key);
        return found != catalog_->roots.end() ? found->second : std::string();
    }

    std::shared_ptr<FileCatalog> catalog_;
    std::uint64_t longestRange_;
};

} // namespace detail

// The add functions follow links now, and read contents only when a peer asks. They throw
// FileNotFound if the path is not what they serve, and NameTaken if its URI is in use.
class FileServer {
public:
    // Returns missive://host:port/files/NAME. Adding the same file again does no harm.
    std::string addFile(const FilePath& path) const {
        return addFile(path, path.text().substr(path.nameStart()));
    }

    // The same under a name of your choice.
    std::string addFile(const FilePath& path, std::string_view name) const {
        const std::string root = resolve(path, detail::FileKind::Regular);
        return add(detail::join({detail::singleFiles, segment(name)}), root, Repeat::IfSame);
    }

    // Returns missive://host:port/PREFIX; append "/" and a path below the directory.
    std::string addDirectory(std::string_view prefix, const FilePath& path) const {
        return add(keyOf(prefix), resolve(path, detail::FileKind::Directory), Repeat::Never);
    }

    // The same, but a prefix that is in use keeps its directory.
    std::string addDirectoryIfAbsent(std::string_view prefix, const FilePath& path) const {
        return add(keyOf(prefix), resolve(path, detail::FileKind::Directory), Repeat::Always);
    }

    // Takes a URI that an add function returned. Reads under way fail. False if it was not served.
    bool remove(std::string_view uri) const {
        const detail::FileUri entry = detail::FileUri::parse(uri);
        const auto guard = catalog_->lockToChange();
        return entry.address == address_ && catalog_->roots.erase(entry.path) > 0;
    }

private:
    friend detail::Access;

    enum class Repeat : std::uint8_t { Never, IfSame, Always };

    FileServer(RpcAddress address, std::shared_ptr<detail::FileCatalog> catalog)
        : address_(std::move(address)), catalog_(std::move(catalog)) {}

    static std::string segment(std::string_view text) {
        std::string bare(text.substr(0, text.find_last_not_of('/') + 1));
        bare.erase(0, bare.find_first_not_of('/'));
        if (bare.empty() || bare == "." || bare == ".." || bare.find('/') != bare.npos) {
            detail::throwInvalidAddress(text, "a prefix or a file's name must be one path segment");
        }
        return bare;
    }

    static std::string keyOf(std::string_view prefix) {
        std::string key = segment(prefix);
        if (key + '/' == detail::singleFiles) {
            throw RpcError(Errc::NameTaken, "the prefix \"files\" is reserved for addFile()");
        }
        return key;
    }

    static RpcError refusal(Errc code, const std::string& path, const std::string& why) {
        return {code, detail::printable(detail::join({"cannot serve \"", path, "\": ", why}))};
    }

    static std::string resolve(const FilePath& path, detail::FileKind wanted) {
        using detail::FileKind;
        try {
            const FileKind found = detail::kindAt(path.text());
            detail::demand(found != FileKind::Missing, detail::noSuchFile);
            detail::demand(found == wanted, wanted == FileKind::Regular ? detail::notRegular
                                                                        : "it is not a directory");
            std::string root = detail::realPath(path.text());
            if (wanted == FileKind::Regular) {
                detail::openServed(root, {}); // the owner should be the first to hear if that fails
            }
            return root;
        } catch (const std::runtime_error& error) {
            throw refusal(Errc::FileNotFound, path.text(), error.what());
        }
    }

    std::string add(const std::string& key, const std::string& root, Repeat repeat) const {
        std::string uri = detail::FileUri{address_, key}.toUrl();
        const auto guard = catalog_->lockToChange();
        const auto [entry, isNew] = catalog_->roots.emplace(key, root);
        if (!isNew &&
            (repeat == Repeat::IfSame ? entry->second != root : repeat == Repeat::Never)) {
            throw refusal(Errc::NameTaken, root,
                          detail::join({uri, " already serves \"", entry->second, "\""}));
        }
        return uri;
    }

    RpcAddress address_;
    std::shared_ptr<detail::FileCatalog> catalog_;
};

namespace detail {

template <Endpoint E>
std::shared_ptr<FileServer> startFileServer(Runtime& runtime, RpcAddress address) {
    const auto catalog = std::make_shared<FileCatalog>();
    launchForDisk<E>(runtime,
                     {.name = std::string(fileEndpointName),
                      .decoders = &decodersFor<OwnBytes>(ProtocolOf<E>())},
                     catalog, runtime.config);
    return std::make_shared<FileServer>(Access::make<FileServer>(std::move(address), catalog));
}

} // namespace detail
} // namespace missive
