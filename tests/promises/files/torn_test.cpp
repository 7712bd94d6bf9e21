// A served file that is rewritten through a mapping, which changes none of its times.
#include "promises/files/file_transfer.hpp"
#include "promises/files/restricted.hpp"

#if defined(__linux__)

#include <algorithm>
#include <atomic>
#include <chrono>
#include <span>
#include <string>

#include <sys/mman.h>
#include <sys/stat.h>

#include "support/waiting.hpp"

namespace torn_test {

using namespace file_transfer;

// More than one ask for hashes covers, and no whole number of ranges.
constexpr std::size_t fileSize = 20 * rangeSize + 5;

struct FileTransfer : file_transfer::FileTransfer {
    FileTransfer() {
        fs::permissions(path, fs::perms(0644));
        const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
        void* const start =
            ::mmap(nullptr, fileSize, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
        ::close(descriptor);
        REQUIRE(start != MAP_FAILED);
        mapped = {static_cast<char*>(start), fileSize};
        std::ranges::copy(contents, mapped.begin()); // only the first write to a page is noticed
        // A file that has only just changed is read twice in any case.
        support::eventually([&] {
            return fs::file_time_type::clock::now() - fs::last_write_time(path) >
                   std::chrono::milliseconds(50);
        });
    }
    ~FileTransfer() { ::munmap(mapped.data(), mapped.size()); }

    // One byte that has been fetched, and one that has not.
    void rewrite() const { mapped.front() = mapped.back() = '!'; }

    void checkTornDownloadFails(const RpcEnv& fetcher, const std::string& from) const {
        checkFails(fetcher.download(from, copy, [&](auto, auto) { rewrite(); }), Errc::FileNotFound,
                   {"changed while it was being read"});
        CHECK(fs::is_empty(copies.path()));
    }

    std::string contents = pattern(fileSize);
    std::string uri = serve("data", contents);
    std::string path = served / "data";
    std::span<char> mapped;
};

TEST_CASE_FIXTURE(FileTransfer, "a download of a file that is rewritten through a mapping fails") {
    SUBCASE("from a peer") {
        checkTornDownloadFails(client, uri);
    }
    SUBCASE("from the env itself") {
        checkTornDownloadFails(server, uri);
    }
    SUBCASE("from a server that may not ask who writes to the file") {
        fs::permissions(served.path(), fs::perms(0755));
        fs::permissions(copies.path(), fs::perms(0777));
        restricted(asPlainUser, [&] {
            const RpcEnv stranger({.port = 0});
            checkTornDownloadFails(stranger, stranger.fileServer().addFile(path));
        });
    }
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a channel fails before the last byte of a file that is rewritten") {
    missive::FileChannel channel = client.openChannel(uri);
    std::string buffer(channel.size(), '\0');
    rewrite();
    const auto readExactly = [&] {
        for (std::span<char> room = buffer; !room.empty();) {
            room = room.subspan(channel.read(room));
        }
    };
    checkFails(readExactly, Errc::FileNotFound, {"changed while it was being read"});
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a mapped file that stays as it is arrives whole, and travels once") {
    CHECK((fetch(uri) == contents));
    CHECK(client.metrics().peers.at(0).bytesReceived < fileSize + rangeSize);
    CHECK((readAll(server.openChannel(uri)) == contents));
    CHECK((readAll(RpcEnv({.maxMessageBytes = 10'000}).openChannel(uri)) == contents));
}

TEST_CASE_FIXTURE(FileTransfer,
                  "opening a file for writing disturbs neither its fetch nor its server") {
    const std::string small = served.write("small", "same");
    const std::string smallUri = files.addFile(small);
    std::atomic<bool> isOver{false};
    support::onThreads(2, [&](int index) {
        if (index == 0) {
            for (int round = 0; round < 1000; ++round) {
                CHECK(readAll(client.openChannel(smallUri)) == "same");
            }
            isOver = true;
        }
        while (!isOver) {
            ::close(::open(small.c_str(), O_WRONLY | O_CLOEXEC));
        }
    });
}

} // namespace torn_test

#endif
