// missive's file server and downloads.
#include <filesystem>

#include "driving.hpp"
#include "harness/program.hpp"

namespace bench {
namespace {

void serveFile(const Options& options) {
    auto env = makeDefaultEnv(options);
    serve(options, env.fileServer().addFile(makeServedFile(options)));
}

void download(const Options& options) {
    auto env = makeDefaultEnv(options);
    measureDownloads(options, [&](const std::filesystem::path& path) {
        env.download(options.connect, path).get();
    });
}

} // namespace

Workloads workloads() {
    return {{"download", {download, serveFile}}};
}

} // namespace bench
