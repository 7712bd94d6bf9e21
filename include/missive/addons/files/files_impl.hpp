// The definitions of what files.hpp declares, and with them the whole add-on.
#pragma once

#include <memory>
#include <mutex>
#include <string_view>
#include <utility>

#include <missive/addons/files/blocking_reader.hpp>
#include <missive/addons/files/file_download.hpp>
#include <missive/addons/files/file_endpoint.hpp>
#include <missive/addons/files/files.hpp>

namespace missive::detail {

// A pool replaces a worker that waits for the disk. The application's own loop cannot, so there
// the file server and each download get a thread.

template <class Unused>
FileServer& fileServerOf(const AnyEnv& env, FileServerSlot& slot) {
    refuseInChild(env.handle());
    const std::lock_guard guard(slot.mutex);
    if (!slot.server) {
        using Endpoint = FileEndpoint<Unused>;
        const auto catalog = std::make_shared<FileCatalog<Unused>>(env);
        if (env.hasWorkers()) {
            env.setupEndpoint<Endpoint>(fileEndpointName, catalog, env.config());
        } else {
            env.setupEndpoint<Endpoint>(fileEndpointName, Isolated(), catalog, env.config());
        }
        slot.server = Access::make<FileServer>(catalog);
    }
    return *slot.server;
}

template <class Unused>
FileChannel openChannelOn(const AnyEnv& env, std::string_view uri) {
    return Access::make<FileChannel>(
        std::make_unique<BlockingReader<Unused>>(env, FileUri::parse(uri)));
}

template <class Unused>
Future<void> downloadOn(const AnyEnv& env, std::string_view uri, const FilePath& path,
                        OnProgress onProgress) {
    return Download<Unused>::start(env, FileUri::parse(uri), path.text(), std::move(onProgress));
}

} // namespace missive::detail
