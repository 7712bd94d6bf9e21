// Files: the ways into this add-on, which the env's members of the same names forward to.
//
// files_impl.hpp defines them. The class is a template so that a program compiles only those that
// it calls, and with separate compilation none; see src.hpp.
// Threads: any.
// Ownership: each env has one object, which keeps that env's file server.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

#include <missive/addons/files/file_channel.hpp>
#include <missive/addons/files/file_server.hpp>
#include <missive/api/any_env.hpp>

namespace missive {

// Called after each range of a download, one call at a time. If it throws, the download fails with
// Aborted.
using OnProgress = std::function<void(std::uint64_t received, std::uint64_t size)>;

namespace detail {

template <class Unused = void>
class Files {
public:
    // Starts the server at the first call.
    FileServer& fileServer(const AnyEnv& env);

    static FileChannel openChannel(const AnyEnv& env, std::string_view uri);
    static Future<void> download(const AnyEnv& env, std::string_view uri, const FilePath& path,
                                 OnProgress onProgress);

private:
    std::mutex mutex_; // guards server_
    std::optional<FileServer> server_;
};

} // namespace detail
} // namespace missive
