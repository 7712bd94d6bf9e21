// FileServer: the files and directories that an env offers to its peers.
//
// Promises: only regular files are served, and none from outside what was added, by `..` or by a
// link, whatever changes meanwhile. A peer never learns a path of this machine.
// Threads: any. Copies are handles on the same server, and may outlive the env.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <missive/addons/files/file_names.hpp>
#include <missive/api/future.hpp>
#include <missive/detail/base/fork.hpp>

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

} // namespace missive
