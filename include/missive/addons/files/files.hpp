// The ways into this add-on, which the env's members of the same names forward to. They are seams
// (see src.hpp), so a program compiles only those that it calls. files_impl.hpp defines them.
//
// Threads: any.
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

// Where an env keeps its file server, which starts at its first use.
struct FileServerSlot {
    std::mutex mutex; // guards server
    std::optional<FileServer> server;
};

template <class = void>
FileServer& fileServerOf(const AnyEnv& env, FileServerSlot& slot);
template <class = void>
FileChannel openChannelOn(const AnyEnv& env, std::string_view uri);
template <class = void>
Future<void> downloadOn(const AnyEnv& env, std::string_view uri, const FilePath& path,
                        OnProgress onProgress);

} // namespace detail
} // namespace missive
