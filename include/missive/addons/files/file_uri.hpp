// FileUri: the name of a served file, missive://host:port/path.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <missive/api/address.hpp>

namespace missive::detail {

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

} // namespace missive::detail
