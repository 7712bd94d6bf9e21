// How files are named: by a path on this machine, and by a URI on a server.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include <missive/api/address.hpp>
#include <missive/detail/base/system_files.hpp>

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

    // Where the last segment begins.
    std::size_t nameStart() const noexcept {
        return text_.find_last_of(detail::pathSeparators) + 1;
    }

private:
    std::string text_;
};

namespace detail {

// missive://host:port/path
struct FileUri {
    RpcAddress address;
    std::string path; // decoded, without the first slash

    static FileUri parse(std::string_view uri) {
        const std::size_t scheme = uri.find("://");
        const std::size_t slash = scheme == uri.npos ? scheme : uri.find('/', scheme + 3);
        if (slash == uri.npos || slash + 1 == uri.size()) {
            throwInvalidAddress(uri, "expected missive://host:port/path");
        }
        return {RpcAddress::fromUrl(uri.substr(0, slash)),
                percentDecode(uri.substr(slash + 1), uri)};
    }

    std::string toUrl() const { return join({address.toUrl(), "/", percentEncode(path, "/")}); }
};

} // namespace detail
} // namespace missive
