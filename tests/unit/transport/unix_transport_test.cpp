#include <missive/transport/unix_transport.hpp>

#if !defined(_WIN32)

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

#include <doctest/doctest.h>

#include "support/temp_dir.hpp"
#include "unit/transport/stream_contract.hpp"

namespace unix_transport_test {

using namespace streams;
using missive::UnixTransport;
namespace fs = std::filesystem;

struct UnixRig : StreamDriver {
    support::TempDir temp;
    std::string directory = temp / "run";
    UnixTransport transport{{.directory = directory}};
    RpcAddress address{"127.0.0.1", 7077};
    std::string path = transport.pathOf(address);

    // Leaves a socket file that nobody listens on, as a crash does.
    asio::local::stream_protocol::acceptor bindByHand() {
        fs::create_directory(directory);
        return missive::bindAcceptor(executor(), asio::local::stream_protocol::endpoint(path));
    }
};

UnixTransport defaultTransportUnder(const fs::path& runtimeDirectory) {
    const char* const name = "XDG_RUNTIME_DIR";
    const char* const current = std::getenv(name);
    const std::string before = current != nullptr ? current : "";
    ::setenv(name, runtimeDirectory.c_str(), 1);
    UnixTransport transport;
    ::setenv(name, before.c_str(), 1);
    return transport;
}

TEST_CASE_FIXTURE(UnixRig, "Unix sockets keep the stream contract") {
    checkStreamContract(transport);
}

TEST_CASE_FIXTURE(UnixRig, "a socket file and a new directory are for their owner only") {
    const auto listener = listen(transport, address);
    CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
    CHECK(fs::status(directory).permissions() == fs::perms::owner_all);
}

TEST_CASE_FIXTURE(UnixRig, "a socket file can be opened to a group") {
    const auto listener =
        listen(UnixTransport({.directory = directory, .permissions = 0660}), address);
    CHECK(fs::status(path).permissions() == fs::perms{0660});
}

TEST_CASE_FIXTURE(UnixRig, "a socket file is removed on close and on destruction") {
    const auto listener = listen(transport, address);
    listener->close();
    CHECK(fs::is_empty(directory));
    listen(transport, address);
    CHECK(fs::is_empty(directory));
}

TEST_CASE_FIXTURE(UnixRig, "closing leaves the socket file of a successor alone") {
    const auto first = listen(transport, address);
    fs::remove(path);
    const auto second = listen(transport, address);
    first->close();
    link(transport, *second);
}

TEST_CASE_FIXTURE(UnixRig, "a stale socket file is replaced") {
    bindByHand();
    checkError(tryDial(transport, address), Errc::Unreachable, path);
    link(transport, *listen(transport, address));
}

TEST_CASE_FIXTURE(UnixRig, "a socket that is bound but not yet listening is not stale") {
    const auto bound = bindByHand();
    checkError(tryListen(transport, address), Errc::BindFailed, path);
}

TEST_CASE_FIXTURE(UnixRig, "a file that is no socket is never removed") {
    fs::create_directory(directory);
    temp.write(path, "precious");
    checkError(tryListen(transport, address), Errc::BindFailed, path);
    CHECK(fs::file_size(path) == 8);
}

TEST_CASE_FIXTURE(UnixRig, "a full backlog is Unreachable, not a connection to nowhere") {
    auto bound = bindByHand();
    bound.listen(0);
    std::string outcome = "ok";
    for (int dial = 0; dial < 200 && outcome == "ok"; ++dial) {
        outcome = tryDial(transport, address);
    }
    checkError(outcome, Errc::Unreachable, path);
}

TEST_CASE_FIXTURE(UnixRig, "a socket path that is too long is a clear error") {
    const RpcAddress tooLong{std::string(120, 'h'), 1};
    checkError(tryListen(transport, tooLong), Errc::InvalidConfig, "longer than");
    checkError(tryDial(transport, tooLong), Errc::Unreachable, "longer than");
}

TEST_CASE_FIXTURE(UnixRig, "a socket directory that cannot be made is named") {
    checkError(tryListen(UnixTransport({.directory = temp / "no/such"}), address),
               Errc::InvalidConfig, "no/such");
}

TEST_CASE_FIXTURE(UnixRig, "no host can name a file outside the socket directory") {
    for (const std::string& host :
         {std::string("../x"), std::string("/x"), std::string(".."), std::string("x\0y", 3)}) {
        const fs::path file = transport.pathOf({host, 1});
        CHECK(file.lexically_normal().parent_path() == directory);
        CHECK(std::string_view(file.c_str()).ends_with("-1.sock"));
    }
}

TEST_CASE_FIXTURE(UnixRig, "every spelling of loopback is one socket, and other hosts are not") {
    const auto listener = listen(transport, address);
    link(transport, *listener, "localhost");
    link(transport, *listener, "::1");
    checkError(tryDial(transport, {"db", address.port}), Errc::Unreachable);
}

TEST_CASE_FIXTURE(UnixRig, "a socket file is named after the advertised host") {
    link(transport, *listen(transport, address, {.advertiseAddress = "db"}), "db");
}

TEST_CASE_FIXTURE(UnixRig, "the default socket directory is refused if others could control it") {
    const UnixTransport byDefault = defaultTransportUnder(temp.path());
    link(byDefault, *listen(byDefault));
    SUBCASE("because they can write to it") {
        fs::permissions(temp / "missive", fs::perms::all);
    }
    SUBCASE("because it is a link") {
        fs::rename(temp / "missive", directory);
        fs::create_directory_symlink(directory, temp / "missive");
    }
    checkError(tryListen(byDefault, address), Errc::InvalidConfig, "only this user");
    checkError(tryDial(byDefault, address), Errc::Unreachable, "only this user");
}

} // namespace unix_transport_test

#endif
