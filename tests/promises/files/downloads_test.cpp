// What a download adds to fetching: progress, the file on the disk, and who does the work.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include "promises/files/file_transfer.hpp"
#include "support/observed_env.hpp"

namespace downloads_test {

using namespace file_transfer;

// On Windows a deleted file may keep its name until the download has closed it.
#if defined(_WIN32)
constexpr bool namesLinger = true;
#else
constexpr bool namesLinger = false;
#endif

struct FileTransfer : file_transfer::FileTransfer {
    bool isWriting() const {
#if defined(__linux__)
        return !descriptorsBelow(copies).empty(); // the file has no name yet
#else
        return !fs::is_empty(copies.path());
#endif
    }

    // Downloads a large file, and runs `interfere` while the download stands at its first range.
    template <class F>
    missive::Future<void> downloadWhile(const F& interfere) const {
        const auto begun = std::make_shared<std::promise<void>>();
        std::promise<void> resume;
        auto download = client.download(
            serve("large", pattern(pastTheWindow)), copy,
            [begun, resumed = resume.get_future().share()](std::uint64_t received, std::uint64_t) {
                if (received == rangeSize) {
                    begun->set_value();
                    resumed.wait();
                }
            });
        begun->get_future().wait();
        interfere(download);
        resume.set_value();
        return download;
    }
};

TEST_CASE_FIXTURE(FileTransfer, "progress rises to the file's size before the download ends") {
    std::uint64_t latest = 0;
    const auto note = [&](std::uint64_t received, std::uint64_t size) {
        CHECK(std::exchange(latest, received) < received);
        CHECK(size == pastTheWindow + 1);
        CHECK_FALSE(fs::exists(copy));
    };
    client.download(serve("data", pattern(pastTheWindow + 1)), copy, note).get();
    CHECK(latest == pastTheWindow + 1);
}

TEST_CASE_FIXTURE(FileTransfer, "a download fetches only a few ranges ahead, and lets asks pass") {
    const std::string uri = serve("large", "");
    fs::resize_file(served / "large", std::uintmax_t{2} << 30U);
    std::uint64_t fetched = 0;
    const auto lookAndLeave = [&](std::uint64_t /*received*/, std::uint64_t /*size*/) {
        for (int ask = 0; ask < 20; ++ask) {
            client.setupEndpointRef<missive::Protocol<>>(server.address(), "endpoint-verifier");
        }
        fetched = client.metrics().peers.at(0).bytesReceived;
        throw std::runtime_error("seen enough");
    };
    checkFails(client.download(uri, copy, lookAndLeave), Errc::Aborted, {"seen enough"});
    CHECK(fetched < 6 * rangeSize);
}

TEST_CASE_FIXTURE(FileTransfer, "a progress callback that throws aborts the download") {
    const auto refuse = [](std::uint64_t, std::uint64_t) { throw std::runtime_error("too big"); };
    checkFails(client.download(serve("data", "x"), copy, refuse), Errc::Aborted, {"too big"});
    CHECK(fs::is_empty(copies.path()));
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a download that fails midway leaves nothing, and spares the old file") {
    copies.write("copy", "old");
    const std::string large = served / "large";
    const auto checkChangeIsSeen = [&](const std::function<void()>& change) {
        checkFails(downloadWhile([&](const auto& /*download*/) { change(); }), Errc::FileNotFound,
                   {"changed while it was being read"});
    };
    SUBCASE("the file shrinks") {
        checkChangeIsSeen([&] { fs::resize_file(large, rangeSize); });
    }
    SUBCASE("the file grows") {
        checkChangeIsSeen([&] { fs::resize_file(large, 2 * pastTheWindow); });
    }
    SUBCASE("the file is replaced by one of the same size and time") {
        checkChangeIsSeen([&] {
            const std::string other = served.write("other", std::string(pastTheWindow, 'x'));
            fs::last_write_time(other, fs::last_write_time(large));
            // Windows refuses while the server is reading a range.
            support::eventually([&] {
                std::error_code refused;
                fs::rename(other, large, refused);
                return !refused;
            });
        });
    }
    SUBCASE("the server goes away") {
        CHECK_FALSE(downloadWhile([&](const auto& /*download*/) {
                        server.shutdown();
                        server.awaitTermination();
                    })
                        .result()
                        .has_value());
    }
    SUBCASE("the downloading env shuts down") {
        checkFails(downloadWhile([&](const auto& /*download*/) {
                       client.shutdown();
                       server.shutdown();
                       server.awaitTermination();
                   }),
                   Errc::EnvStopped);
    }
    SUBCASE("it is aborted") {
        checkFails(downloadWhile([&](const auto& download) {
                       download.abort();
                       CHECK((namesLinger ||
                              std::distance(fs::directory_iterator(copies.path()), {}) == 1));
                   }),
                   Errc::Aborted);
    }
    if (namesLinger) {
        client.shutdown();
        client.awaitTermination();
    }
    CHECK(contentsOf(copy) == "old");
    CHECK(std::distance(fs::directory_iterator(copies.path()), {}) == 1);
}

TEST_CASE_FIXTURE(FileTransfer,
                  "an abort that races with the end agrees with what is on the disk") {
    const std::string uri = serve("data", "x");
    for (int round = 0; round < 200; ++round) {
        const auto written = std::make_shared<std::promise<void>>();
        const auto download =
            client.download(uri, copy, [written](auto, auto) { written->set_value(); });
        if (round % 4 != 0) {
            written->get_future().wait();
        }
        download.abort();
        CHECK(download.result().has_value() == fs::remove(copy));
        CHECK((namesLinger || fs::is_empty(copies.path())));
    }
    client.shutdown();
    client.awaitTermination();
    CHECK(fs::is_empty(copies.path()));
}

TEST_CASE_FIXTURE(FileTransfer, "a download says so if its destination cannot be written") {
    const std::string uri = serve("data", "x");
    checkFails(client.download(uri, copies / "absent/copy"), Errc::FileNotFound, {"cannot write"});
    checkFails(client.download(uri, copies.path()), Errc::FileNotFound, {"cannot write"});
}

TEST_CASE_FIXTURE(FileTransfer, "a download ends whether or not anyone waits for it") {
    const std::string contents = pattern(pastTheWindow);
    const std::string uri = serve("data", contents);
    const auto unheeded = client.download(uri, copy);
    support::eventually([&] { return unheeded.isReady(); });
    CHECK((contentsOf(copy) == contents));

    const support::Diary outcomes;
    client.download(uri, copies / "absent/copy").then([outcomes](const Result<void>& outcome) {
        outcomes.add(support::outcomeOf(outcome));
    });
    CHECK(outcomes.first() == "FileNotFound");
}

TEST_CASE_FIXTURE(FileTransfer, "a thread that waits for a download does not run its callback") {
    const support::Journal<std::thread::id> callers;
    const std::string uri = serve("data", pattern(pastTheWindow));
    client.download(uri, copy, [callers](auto, auto) { callers.add(std::this_thread::get_id()); })
        .get();
    CHECK(callers.size() == pastTheWindow / rangeSize);
    CHECK(std::ranges::count(callers.entries(), std::this_thread::get_id()) == 0);
}

TEST_CASE_FIXTURE(FileTransfer, "downloads may be waited for in any order, on any thread") {
    constexpr int count = 8;
    const std::string contents = pattern(3 * rangeSize);
    const std::string uri = serve("data", contents);
    const RpcEnv narrow({.threads = 1});
    std::vector<missive::Future<void>> downloads;
    downloads.reserve(count);
    for (int index = 0; index < count; ++index) {
        downloads.push_back(narrow.download(uri, copies / std::to_string(index)));
    }
    const std::array handlers{narrow.spawn<support::Actor>(), client.spawn<support::Actor>(),
                              narrow.spawn<support::Actor>(missive::Isolated())};
    support::onThreads(count, [&](int index) {
        const auto& download = downloads[count - 1 - index];
        if (index < std::ssize(handlers)) {
            handlers[index].askSync(support::Call{[&](auto& /*actor*/) { download.get(); }});
        } else {
            download.get();
        }
    });
    for (int index = 0; index < count; ++index) {
        CHECK((contentsOf(copies / std::to_string(index)) == contents));
    }
}

TEST_CASE_FIXTURE(FileTransfer,
                  "an env answers its peers during and after a long row of downloads") {
    const RpcEnv busy({.port = 0});
    busy.setupEndpoint<support::Actor>("echo");
    const auto echo = client.setupEndpointRef<support::ServiceApi>(busy.address(), "echo");
    const std::string uri = serve("data", "x");
    std::atomic<int> downloads{0};
    std::atomic<bool> isOver{false};
    std::thread row([&] {
        for (; !isOver; ++downloads) {
            busy.download(uri, copy).get();
        }
    });
    while (downloads < 100) {
        CHECK(echo.askSync(support::Echo{"during"}) == "during");
    }
    isOver = true;
    row.join();
    CHECK(echo.askSync(support::Echo{"after"}) == "after");
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a download from a silent server can be ended, and leaves nothing") {
    const RpcEnv silent({.port = 0, .deferAccept = true});
    const std::string uri = silent.fileServer().addFile(served.write("data", "x"));
    for (const bool isAwaited : {false, true}) {
        for (const Errc end : {Errc::Aborted, Errc::EnvStopped}) {
            CAPTURE(isAwaited);
            const RpcEnv fetcher({.shutdownTimeout = std::chrono::hours(1)});
            const auto download = fetcher.download(uri, copy);
            std::thread ender([&] {
                support::eventually([&] { return !isAwaited || isWriting(); });
                end == Errc::Aborted ? download.abort() : fetcher.shutdown();
            });
            support::eventually([&] { return isAwaited || download.isReady(); });
            checkFails(download, end);
            ender.join();
            CHECK((namesLinger || fs::is_empty(copies.path())));
            support::eventually([&] { return fetcher.metrics().asksPending == 0; });
        }
    }
}

TEST_CASE_FIXTURE(FileTransfer, "a handler that waits for a download lets go at shutdownTimeout") {
    const RpcEnv silent({.port = 0, .deferAccept = true});
    const std::string uri = silent.fileServer().addFile(served.write("data", "x"));
    const support::ObservedEnv fetcher({.shutdownTimeout = std::chrono::milliseconds(20)});
    missive::Future<void> download;
    bool isStarted = false;
    SUBCASE("one that it has started") {}
    SUBCASE("one that a plain thread has started") {
        download = fetcher.download(uri, copy);
        isStarted = true;
    }
    const support::Diary outcomes;
    fetcher.actor().send(support::Do{[&](auto& /*actor*/) {
        outcomes.add(
            support::outcomeOf((isStarted ? download : fetcher.download(uri, copy)).result()));
    }});
    support::eventually([&] { return isWriting(); });
    fetcher.finish();
    CHECK(outcomes.text() == "EnvStopped");
    CHECK(fs::is_empty(copies.path()));
}

TEST_CASE_FIXTURE(FileTransfer,
                  "an abort or a shutdown that races with a waiter agrees with the disk") {
    const std::string uri = serve("data", pattern(rangeSize + 1));
    for (int round = 0; round < 100; ++round) {
        const RpcEnv fetcher;
        fetcher.openChannel(uri).size();
        const auto download = fetcher.download(uri, copy);
        std::thread ender([&] {
            for (int turn = 0; turn < 10 * round && !download.isReady(); ++turn) {
                std::this_thread::yield();
            }
            round % 2 == 0 ? download.abort() : fetcher.shutdown();
        });
        const bool hasSucceeded = download.result().has_value();
        CHECK(hasSucceeded == fs::remove(copy));
        CHECK((namesLinger || fs::is_empty(copies.path())));
        ender.join();
    }
}

#if defined(__linux__)

TEST_CASE_FIXTURE(FileTransfer, "a download keeps a private file private") {
    constexpr auto ownerOnly = fs::perms::owner_read | fs::perms::owner_write;
    fs::permissions(copies.write("copy", "old"), ownerOnly);
    CHECK(fetch(serve("data", "new")) == "new");
    CHECK(fs::status(copy).permissions() == ownerOnly);
}

TEST_CASE_FIXTURE(FileTransfer, "a child process does not inherit a download's file") {
    CHECK(downloadWhile([&](const auto& /*download*/) {
              const std::vector<int> open = descriptorsBelow(copies);
              CHECK((open.size() == 1 && ::fcntl(open[0], F_GETFD) == FD_CLOEXEC));
          })
              .result()
              .has_value());
    CHECK(descriptorsBelow(copies).empty());
}

#endif

} // namespace downloads_test
