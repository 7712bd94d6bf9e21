// The client: serves its files, asks the master for their counts, and prints them as wc does.
#pragma once

#include <cstdint>
#include <filesystem>
#include <iomanip>
#include <ostream>
#include <string>
#include <vector>

#include "env.hpp"
#include "protocol.hpp"

namespace cluster {

// Throws before any work starts if a file cannot be served.
inline void submit(const Env& env, const missive::RpcAddress& masterAddress,
                   const std::vector<std::string>& paths, std::ostream& out) {
    std::vector<std::string> uris;
    for (const std::string& path : paths) {
        // The number keeps two files of one name apart.
        const std::string name =
            std::to_string(uris.size()) + "-" + std::filesystem::path(path).filename().string();
        uris.push_back(env.fileServer().addFile(path, name));
    }

    const auto master = env.setupEndpointRef<MasterApi>(masterAddress, masterName);
    std::vector<missive::Future<std::uint64_t>> counts;
    counts.reserve(uris.size());
    for (const std::string& uri : uris) {
        counts.push_back(master.ask(CountWords{uri}, noTimeout));
    }

    std::uint64_t total = 0;
    for (std::size_t i = 0; i < paths.size(); ++i) {
        const std::uint64_t words = counts[i].get();
        out << std::setw(8) << words << ' ' << paths[i] << '\n' << std::flush;
        total += words;
    }
    out << std::setw(8) << total << " total\n";
}

} // namespace cluster
