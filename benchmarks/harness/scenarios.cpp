// The bodies of scenarios.hpp.
#include "harness/scenarios.hpp"

#include <cstdint>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "harness/measure.hpp"

namespace bench {

namespace fs = std::filesystem;

namespace {

// A virtual machine gives free memory back to its host, and the first touch of it then costs
// several times a download. So the pages that the copies will need are touched beforehand.
void warmPageCache(const Options& options) {
    const fs::path path = fs::path(options.directory) / "warm-up";
    const std::string block(std::size_t{2} << 20U, 'x');
    std::ofstream file(path, std::ios::binary);
    for (Count left = 2 * options.count * options.bytes; left > 0; left -= std::ssize(block)) {
        file << block;
    }
    file.close();
    fs::remove(path);
}

} // namespace

void onSenderThreads(const Options& options, const std::function<void(Count)>& send) {
    std::vector<std::jthread> others;
    for (Count sender = 1; sender < options.senders; ++sender) {
        others.emplace_back(send, sender);
    }
    send(0);
}

void measureIdle(const Options& options, const std::function<Count(Pair)>& ask) {
    const Count reply = ask(pairFor(0));
    std::this_thread::sleep_for(std::chrono::milliseconds(200)); // workers may spin for a while
    Options once = options;
    once.count = 1;
    Batch batch(once);
    measure(batch, [&] {
        std::this_thread::sleep_for(std::chrono::duration<double>(options.seconds));
        batch.complete(reply);
    });
}

fs::path makeServedFile(const Options& options) {
    const fs::path path = fs::path(options.directory) / "served";
    std::ofstream file(path, std::ios::binary);
    file.exceptions(std::ios::failbit | std::ios::badbit);
    file << makePayload(options.bytes) << std::flush;
    return path;
}

void measureDownloads(const Options& options,
                      const std::function<void(const fs::path&)>& download) {
    warmPageCache(options);
    std::vector<fs::path> copies;
    Batch batch(options);
    const auto downloadAll = [&] {
        for (bool more = true; more;) {
            const Pair pair = batch.next();
            const std::string name = "copy-" + std::to_string(copies.size());
            download(copies.emplace_back(fs::path(options.directory) / name));
            more = batch.complete(answer(pair));
        }
    };
    measure(batch, downloadAll, [&] {
        const std::string original = makePayload(options.bytes);
        for (const fs::path& copy : copies) {
            std::ostringstream content;
            content << std::ifstream(copy, std::ios::binary).rdbuf();
            if (content.view() != original) {
                throw std::runtime_error(copy.string() + " differs from the served file");
            }
            fs::remove(copy);
        }
    });
}

Count afterWork(Count steps, Count value) {
    auto state = static_cast<std::uint64_t>(value);
    for (Count step = 0; step < steps; ++step) {
        state = (state * state) + 1;
    }
    [[maybe_unused]] const volatile std::uint64_t used = state;
    return value;
}

} // namespace bench
