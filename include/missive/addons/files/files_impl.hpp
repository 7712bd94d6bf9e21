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
FileServer& Files<Unused>::fileServer(const AnyEnv& env) {
    refuseInChild(env.handle());
    const std::lock_guard guard(mutex_);
    if (!server_) {
        using Endpoint = FileEndpoint<Unused>;
        const auto catalog = std::make_shared<FileCatalog<Unused>>(env);
        if (env.hasWorkers()) {
            env.setupEndpoint<Endpoint>(fileEndpointName, catalog, env.config());
        } else {
            env.setupEndpoint<Endpoint>(fileEndpointName, Isolated(), catalog, env.config());
        }
        server_ = FileServer(catalog);
    }
    return *server_;
}

template <class Unused>
FileChannel Files<Unused>::openChannel(const AnyEnv& env, std::string_view uri) {
    return FileChannel(std::make_unique<BlockingReader<Unused>>(env, FileUri::parse(uri)));
}

template <class Unused>
Future<void> Files<Unused>::download(const AnyEnv& env, std::string_view uri, const FilePath& path,
                                     OnProgress onProgress) {
    return Download<Unused>::start(env, FileUri::parse(uri), path.text(), std::move(onProgress));
}

} // namespace missive::detail
