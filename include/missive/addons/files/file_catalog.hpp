// FileCatalog: which paths of this machine an env serves, and under which URIs.
//
// Threads: any.
// Ownership: the FileServer's handles and the FileEndpoint share it.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include <missive/addons/files/file_server.hpp>
#include <missive/addons/files/file_uri.hpp>
#include <missive/addons/files/posix_file.hpp>
#include <missive/addons/files/windows_file.hpp>
#include <missive/api/any_env.hpp>

namespace missive::detail {

inline constexpr std::string_view singleFiles = "files/";

// Call this before taking a lock: in a forked child, it may be held for good.
inline void refuseInChild(const EnvHandle& env) {
    if (env.isInherited()) {
        throw RpcError(Errc::EnvStopped, "the env belongs to the process that forked this one");
    }
}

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

// A template, like the other classes here, so that a program without files does not compile it.
template <class Unused = void>
class FileCatalog final : public ServedFiles {
public:
    explicit FileCatalog(const AnyEnv& env) : env_(env.handle()), address_(env.address()) {}

    std::string addFile(const std::string& path, std::optional<std::string_view> name) override {
        const std::string root = resolve(path, FileKind::Regular);
        const std::string ownName = path.substr(directoryOf(path).size());
        return add(join({singleFiles, segment(name.value_or(ownName))}), root, Repeat::IfSame);
    }

    std::string addDirectory(std::string_view prefix, const std::string& path,
                             bool mayBeInUse) override {
        return add(keyOf(prefix), resolve(path, FileKind::Directory),
                   mayBeInUse ? Repeat::Always : Repeat::Never);
    }

    bool remove(std::string_view uri) override {
        const FileUri entry = FileUri::parse(uri);
        refuseInChild(env_);
        const std::lock_guard guard(mutex_);
        return entry.address == address_ && roots_.erase(entry.path) > 0;
    }

    // Empty if nothing is served under that key.
    std::string rootOf(const std::string& key) const {
        const std::lock_guard guard(mutex_);
        const auto found = roots_.find(key);
        return found != roots_.end() ? found->second : std::string();
    }

private:
    // When a key that is in use may be added again.
    enum class Repeat : std::uint8_t { Never, IfSame, Always };

    static std::string segment(std::string_view text) {
        std::string bare(text.substr(0, text.find_last_not_of('/') + 1));
        bare.erase(0, bare.find_first_not_of('/'));
        if (bare.empty() || bare == "." || bare == ".." || bare.find('/') != bare.npos) {
            throwInvalidAddress(text, "a prefix or a file's name must be one path segment");
        }
        return bare;
    }

    static std::string keyOf(std::string_view prefix) {
        std::string key = segment(prefix);
        if (key + '/' == singleFiles) {
            throw RpcError(Errc::NameTaken, "the prefix \"files\" is reserved for addFile()");
        }
        return key;
    }

    static RpcError refusal(Errc code, const std::string& path, const std::string& why) {
        return {code, printable(join({"cannot serve \"", path, "\": ", why}))};
    }

    static std::string resolve(const std::string& path, FileKind wanted) {
        try {
            const FileKind found = kindAt(path);
            demand(found != FileKind::Missing, noSuchFile);
            demand(found == wanted,
                   wanted == FileKind::Regular ? notRegular : "it is not a directory");
            std::string root = realPath(path);
            if (wanted == FileKind::Regular) {
                openServed(root, {}); // the owner should be the first to hear if that fails
            }
            return root;
        } catch (const std::runtime_error& error) {
            throw refusal(Errc::FileNotFound, path, error.what());
        }
    }

    std::string add(const std::string& key, const std::string& root, Repeat repeat) {
        std::string uri = FileUri{address_, key}.toUrl();
        refuseInChild(env_);
        const std::lock_guard guard(mutex_);
        const auto [entry, isNew] = roots_.emplace(key, root);
        if (!isNew &&
            (repeat == Repeat::IfSame ? entry->second != root : repeat == Repeat::Never)) {
            throw refusal(Errc::NameTaken, root,
                          join({uri, " already serves \"", entry->second, "\""}));
        }
        return uri;
    }

    const EnvHandle env_;
    const RpcAddress address_;

    mutable std::mutex mutex_; // guards roots_
    // The real path of each entry, by the path of its URI: "files/NAME", or a directory's prefix.
    std::map<std::string, std::string> roots_;
};

} // namespace missive::detail
