// Serving files, and fetching them either way.
#include <array>
#include <atomic>
#include <string>
#include <thread>

#include <missive/asio.hpp>

#include "promises/files/file_transfer.hpp"

namespace serving_test {

using namespace file_transfer;

TEST_CASE_FIXTURE(FileTransfer, "a client-mode env downloads and streams files of every size") {
    for (const std::size_t size : {std::size_t{0}, std::size_t{1}, rangeSize - 1, rangeSize,
                                   rangeSize + 1, pastTheWindow, pastTheWindow + 7}) {
        CAPTURE(size);
        const std::string contents = pattern(size);
        const std::string uri = serve("data", contents);
        CHECK((fetch(uri) == contents));
        CHECK((readAll(client.openChannel(uri)) == contents));
        CHECK(client.openChannel(uri).size() == size);
    }
    CHECK(std::distance(fs::directory_iterator(copies.path()), {}) == 1);
}

TEST_CASE_FIXTURE(FileTransfer, "an env fetches from itself") {
    const std::string contents = pattern(pastTheWindow);
    const std::string uri = serve("data", contents);
    server.download(uri, fs::path(copy)).get();
    CHECK((contentsOf(copy) == contents));
    CHECK((readAll(server.openChannel(uri)) == contents));
    checkFails(server.download(uri + "x", copy), Errc::FileNotFound);
}

TEST_CASE_FIXTURE(FileTransfer, "an env on the application's loop serves and downloads") {
    const std::string contents = pattern(pastTheWindow);
    asio::io_context io;
    const RpcEnv guest(missive::runOn(io.get_executor()), {.port = 0});
    guest.download(serve("in", contents), copy).then([&](const Result<void>& fetched) {
        CHECK(fetched.has_value());
        client.download(guest.fileServer().addFile(copy), copies / "back")
            .then([&](const Result<void>& /*returned*/) { guest.shutdown(); });
    });
    io.run();
    client.shutdown();
    client.awaitTermination();
    CHECK((contentsOf(copies / "back") == contents));
}

TEST_CASE_FIXTURE(FileTransfer, "ranges keep under the maxMessageBytes of either side") {
    const std::string contents = pattern(30'000);
    const RpcEnv modest({.port = 0, .maxMessageBytes = 1000});
    CHECK((readAll(modest.openChannel(serve("data", contents))) == contents));
    CHECK((fetch(modest.fileServer().addFile(served / "data")) == contents));
}

TEST_CASE_FIXTURE(FileTransfer, "a file's URI is its percent-encoded name under /files") {
    CHECK(serve("a b%#@.txt", "odd") == server.address().toUrl() + "/files/a%20b%25%23%40.txt");
    for (const std::string& name : {std::string("a b%#@.txt"), std::string("..x"),
                                    std::string("\xc3\xa9t\xc3\xa9"), std::string(200, 'n')}) {
        CHECK(fetch(serve(name, name)) == name);
    }
}

TEST_CASE_FIXTURE(FileTransfer, "a file may be added again, but its name not for another") {
    const std::string uri = serve("data", "first");
    CHECK(files.addFile(served.path() / "." / "data") == uri);
    checkFails([&] { files.addFile(copies.write("data", "second")); }, Errc::NameTaken);
    CHECK(fetch(files.addFile(copies / "data", "another name")) == "second");
    CHECK(fetch(uri) == "first");
}

TEST_CASE_FIXTURE(FileTransfer, "a removed entry is no longer served, and frees its name") {
    for (const std::string& uri : {serve("data", ""), files.addDirectory("all", served.path())}) {
        CHECK(files.remove(uri));
        CHECK_FALSE(files.remove(uri));
    }
    checkRefused(server.address().toUrl() + "/files/data", "no such file");
    checkRefused(server.address().toUrl() + "/all/data", "no such file");
    CHECK(fetch(files.addFile(copies.write("data", "another"))) == "another");
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a directory is served under one normalised prefix, which is taken once") {
    fs::create_directories(served.path() / "a" / "b");
    served.write("a/b/deep", "down");
    const std::string uri = files.addDirectory("/tree/", served.path());
    CHECK(uri == server.address().toUrl() + "/tree");
    CHECK(files.addDirectoryIfAbsent("tree", copies.path()) == uri);
    CHECK(fetch(uri + "/a//b/./deep") == "down");

    const auto adding = [&](const char* prefix) {
        return [&, prefix] { files.addDirectory(prefix, served.path()); };
    };
    checkFails(adding("tree"), Errc::NameTaken);
    checkFails(adding("/files"), Errc::NameTaken);
    for (const char* prefix : {"", "/", "a/b", ".."}) {
        checkFails(adding(prefix), Errc::InvalidAddress, {"one path segment"});
    }
}

TEST_CASE_FIXTURE(FileTransfer, "adding what cannot be served fails at once") {
    checkFails([&] { files.addFile(served / "absent"); }, Errc::FileNotFound, {"absent"});
    checkFails([&] { files.addFile(served.path()); }, Errc::FileNotFound, {"regular"});
    checkFails([&] { files.addDirectory("d", served.write("file", "")); }, Errc::FileNotFound,
               {"not a directory"});
    checkFails([&] { client.fileServer(); }, Errc::InvalidAddress, {"client mode"});
}

TEST_CASE_FIXTURE(FileTransfer, "a file is read when it is fetched, not when it is added") {
    const std::string original = served.write("data", "early");
    const std::string uri = server.fileServer().addFile(original);
    client.download(uri, copy).get();
    CHECK(fs::remove(copy));

    missive::FileChannel channel = client.openChannel(uri);
    served.write("data", "and late");
    CHECK(readAll(std::move(channel)) == "and late");
    fs::remove(served / "data");
    checkRefused(uri, "no such file");
}

TEST_CASE_FIXTURE(FileTransfer, "a missing file fails at every read, not on opening") {
    missive::FileChannel channel = client.openChannel(server.address().toUrl() + "/files/absent");
    std::array<std::byte, 1> buffer{};
    checkFails([&] { channel.read(buffer); }, Errc::FileNotFound, {"/files/absent"});
    checkFails([&] { channel.read(buffer); }, Errc::FileNotFound, {"/files/absent"});

    const RpcEnv withoutFiles({.port = 0});
    checkRefused(withoutFiles.address().toUrl() + "/files/absent", "serves no files");
}

TEST_CASE_FIXTURE(FileTransfer, "a file's URI needs a host, a port and a path") {
    for (const char* uri : {"", "/files/a", "missive://localhost:1", "missive://localhost:1/",
                            "missive://localhost/a", "missive://:1/a", "http://localhost:1/a",
                            "missive://localhost:1/%zz"}) {
        checkFails([&] { client.openChannel(uri); }, Errc::InvalidAddress);
        checkFails([&] { client.download(uri, copy); }, Errc::InvalidAddress);
    }
}

TEST_CASE_FIXTURE(FileTransfer, "no path leads out of a served directory") {
    fs::create_directory(served / "root");
    served.write("secret", "x");
    const std::string file = serve("root/inside", "x");
    const std::string root = files.addDirectory("root", served / "root");
    for (const char* path : {"/../secret", "/%2e%2e/secret", "/..%2fsecret", "/..", "/inside%00",
                             "/..\\secret", "/../root/inside"}) {
        checkRefused(root + path, "no such file");
    }
    checkRefused(file + "/../../secret", "no such file");
    checkRefused(root, "not a regular file");
}

TEST_CASE_FIXTURE(FileTransfer,
                  "channels and downloads fail with EnvStopped once their env has ended") {
    const std::string uri = serve("data", "x");
    missive::FileChannel channel = RpcEnv().openChannel(uri);
    checkFails([&] { channel.size(); }, Errc::EnvStopped);
    client.shutdown();
    checkFails(client.download(uri, copy), Errc::EnvStopped);
}

#if defined(__linux__)

TEST_CASE_FIXTURE(FileTransfer, "a name may hold any byte") {
    const std::string name = "a\n?\\:*\xff";
    CHECK(fetch(serve(name, "odd")) == "odd");
}

TEST_CASE_FIXTURE(FileTransfer, "links are followed only while they stay inside the root") {
    fs::create_directories(served.path() / "root" / "sub");
    fs::create_directory(served / "root2");
    served.write("root/inside", "public");
    served.write("root2/secret", "secret");
    fs::create_symlink("../inside", served / "root/sub/up");
    fs::create_symlink("../root2/secret", served / "root/file");
    fs::create_symlink(served / "root2", served / "root/directory");
    fs::create_symlink("loop", served / "root/loop");
    const std::string root = files.addDirectory("root", served / "root");
    for (const char* path : {"/file", "/directory", "/directory/secret", "/loop"}) {
        checkRefused(root + path, "no such file");
    }

    const std::string single = serve("single", "public");
    fs::rename(served / "root/directory", served / "single");
    checkRefused(single, "no such file");
    checkRefused(single + "/secret", "no such file");
    CHECK(fetch(root + "/sub/up") == "public");
}

TEST_CASE_FIXTURE(FileTransfer, "a directory that keeps turning into a link never leads outside") {
    fs::create_directory(served / "sub");
    served.write("sub/data", "public");
    copies.write("data", "secret");
    fs::create_symlink(copies.path(), served / "link");
    const std::string uri = files.addDirectory("root", served.path()) + "/sub/data";
    std::atomic<bool> isOver{false};
    std::thread swapper([&isOver, sub = served / "sub", link = served / "link"] {
        while (!isOver) {
            ::renameat2(AT_FDCWD, sub.c_str(), AT_FDCWD, link.c_str(), RENAME_EXCHANGE);
        }
    });
    for (int round = 0; round < 300; ++round) {
        try {
            const std::string contents = readAll(server.openChannel(uri));
            CHECK(contents == "public");
        } catch (const missive::RpcError& error) {
            CHECK(error.code() == Errc::FileNotFound);
        }
    }
    isOver = true;
    swapper.join();
}

TEST_CASE_FIXTURE(FileTransfer, "FIFOs and devices are neither served nor replaced") {
    const std::string fifo = served / "fifo";
    REQUIRE(::mkfifo(fifo.c_str(), 0600) == 0);
    checkFails([&] { files.addFile(fifo); }, Errc::FileNotFound, {"not a regular file"});
    checkRefused(files.addDirectory("root", served.path()) + "/fifo", "not a regular file");
    checkRefused(files.addDirectory("dev", "/dev") + "/zero", "not a regular file");
    checkFails(client.download(serve("data", "x"), fifo), Errc::FileNotFound, {"regular"});
    CHECK(fs::is_fifo(fifo));
}

TEST_CASE_FIXTURE(FileTransfer,
                  "a file that is longer than it claims is not cut short in silence") {
    checkRefused(files.addFile("/proc/self/status"), "changed");
}

TEST_CASE_FIXTURE(FileTransfer, "a reader that vanishes leaves no file open") {
    const std::string uri = serve("large", pattern(pastTheWindow));
    RpcEnv().openChannel(uri).size();
    // The server takes asks in turn, so this one comes after all of that reader's.
    checkRefused(uri + "x", "no such file");
    CHECK(descriptorsBelow(served).empty());
}

#endif

} // namespace serving_test
