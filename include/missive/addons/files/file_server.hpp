// FileServer: the files and directories that an env offers to its peers.
//
// Promises: only regular files are served, and none from outside what was added, by `..` or by a
// link, whatever changes meanwhile. A peer never learns a path of this machine.
// Threads: any. Copies are handles on the same server, and may outlive the env.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/bytes.hpp>

namespace missive {

// A path as text or as a std::filesystem::path, which spares every program that header.
class FilePath {
public:
    template <std::convertible_to<std::string_view> Text>
    FilePath(const Text& text) : text_(std::string_view(text)) {}

    template <class Path>
        requires requires(const Path& path) { path.u8string(); }
    FilePath(const Path& path)
        : text_(asText(std::as_bytes(std::span<const char8_t>(path.u8string())))) {}

    const std::string& text() const noexcept { return text_; }

private:
    std::string text_;
};

namespace detail {

// Abstract, so that the files of a program that adds some do not compile FileCatalog.
class ServedFiles {
public:
    virtual std::string addFile(const std::string& path, std::optional<std::string_view> name) = 0;
    virtual std::string addDirectory(std::string_view prefix, const std::string& path,
                                     bool mayBeInUse) = 0;
    virtual bool remove(std::string_view uri) = 0;

protected:
    ~ServedFiles() = default;
};

} // namespace detail

// The add functions follow links now, and read contents only when a peer asks. They throw
// FileNotFound if the path is not what they serve, and NameTaken if its URI is in use.
class FileServer {
public:
    // Returns missive://host:port/files/NAME. Adding the same file again does no harm.
    std::string addFile(const FilePath& path) const {
        return files_->addFile(path.text(), std::nullopt);
    }

    // The same under a name of your choice.
    std::string addFile(const FilePath& path, std::string_view name) const {
        return files_->addFile(path.text(), name);
    }

    // Returns missive://host:port/PREFIX; append "/" and a path below the directory.
    std::string addDirectory(std::string_view prefix, const FilePath& path) const {
        return files_->addDirectory(prefix, path.text(), false);
    }

    // The same, but a prefix that is in use keeps its directory.
    std::string addDirectoryIfAbsent(std::string_view prefix, const FilePath& path) const {
        return files_->addDirectory(prefix, path.text(), true);
    }

    // Takes a URI that an add function returned. Reads under way fail. False if it was not served.
    bool remove(std::string_view uri) const { return files_->remove(uri); }

private:
    friend detail::Access;

    explicit FileServer(std::shared_ptr<detail::ServedFiles> files) : files_(std::move(files)) {}

    std::shared_ptr<detail::ServedFiles> files_;
};

} // namespace missive
