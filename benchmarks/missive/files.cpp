// missive's file server and downloads.
#include <cstdint>
#include <filesystem>

#include "driving.hpp"
#include "harness/program.hpp"

namespace bench {
namespace {

void serveFile(const Options& options) {
    auto env = makeDefaultEnv(options);
    serve(options, env.fileServer().addFile(makeServedFile(options)));
}

void downloadWith(const Options& options, const missive::OnProgress& onProgress) {
    auto env = makeDefaultEnv(options);
    measureDownloads(options, [&](const std::filesystem::path& path) {
        env.download(options.connect, path, onProgress).get();
    });
}

void download(const Options& options) {
    downloadWith(options, {});
}

void downloadWithProgress(const Options& options) {
    downloadWith(options, [](std::uint64_t /*received*/, std::uint64_t /*size*/) {});
}

} // namespace

Workloads workloads() {
    return {{"download", {download, serveFile}},
            {"download-progress", {downloadWithProgress, serveFile}}};
}

} // namespace bench
