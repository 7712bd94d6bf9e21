// What transport.hpp asks of every transport, as subcases of the test that calls it.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>

#include "unit/transport/stream_driver.hpp"

#if defined(__linux__)
#include <fcntl.h>
#endif

namespace streams {

inline std::string patternOf(std::size_t size) {
    std::string pattern = "Each piece has an odd length.";
    while (pattern.size() < size) {
        pattern += pattern + std::to_string(pattern.size());
    }
    pattern.resize(size);
    return pattern;
}

// Writes all of `rest`, in the background.
inline void writeAll(Stream& stream, Bytes& rest) {
    stream.write({&rest, 1}, [&](const Result<std::size_t>& count) {
        REQUIRE(*count > 0);
        rest = rest.subspan(*count);
        if (!rest.empty()) {
            writeAll(stream, rest);
        }
    });
}

// Returns what tryWrite would not take.
inline Bytes fillSocket(Stream& stream, Bytes rest) {
    while (const std::size_t count = stream.tryWrite({&rest, 1})) {
        rest = rest.subspan(count);
    }
    return rest;
}

// How many sockets a child process would inherit.
inline int inheritableSockets() {
    int count = 0;
#if defined(__linux__)
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        const int descriptor = std::stoi(entry.path().filename());
        if (entry.is_socket() && (::fcntl(descriptor, F_GETFD) & FD_CLOEXEC) == 0) {
            ++count;
        }
    }
#endif
    return count;
}

inline void checkTransfers(StreamDriver& driver, Stream& client, Stream& server) {
    constexpr std::size_t moreThanSocketsHold = std::size_t{24} << 20U;

    SUBCASE("bytes pass both ways, and a small read leaves the rest") {
        CHECK(*driver.write(client, "ping") == 4);
        CHECK(*driver.read(server, 3) == "pin");
        CHECK(*driver.read(server) == "g");
        CHECK(*driver.write(server, "pong") == 4);
        CHECK(*driver.read(client) == "pong");
    }
    SUBCASE("pieces are joined in order, however many are empty") {
        std::vector<Bytes> pieces(100);
        pieces.insert(pieces.end(), {bytesOf("one"), {}, bytesOf("two")});
        CHECK(*driver.write(client, pieces) == 6);
        CHECK(driver.readExactly(server, 6) == "onetwo");
    }
    SUBCASE("a large transfer arrives whole, in both directions at once") {
        const std::string pattern = patternOf(moreThanSocketsHold / 4);
        Bytes up = bytesOf(pattern);
        Bytes down = up;
        writeAll(client, up);
        writeAll(server, down);
        CHECK((driver.readExactly(server, pattern.size()) == pattern));
        CHECK((driver.readExactly(client, pattern.size()) == pattern));
        driver.context.run();
    }
#if !defined(_WIN32)
    SUBCASE("one write can take more than 64 KiB") {
        CHECK(*driver.write(client, patternOf(100'000)) > 65'536);
    }
    SUBCASE("tryWrite sends without the executor") {
        const std::array pieces{bytesOf("at "), bytesOf("once")};
        CHECK(client.tryWrite(pieces) == 7);
        CHECK(driver.readExactly(server, 7) == "at once");
    }
    SUBCASE("write carries on where tryWrite found no room") {
        const std::string pattern = patternOf(moreThanSocketsHold);
        Bytes rest = fillSocket(client, bytesOf(pattern));
        REQUIRE_FALSE(rest.empty());
        writeAll(client, rest);
        CHECK((driver.readExactly(server, pattern.size()) == pattern));
        driver.context.run();
    }
    SUBCASE("tryWrite on another thread may race with reads and with close") {
        std::atomic<bool> closed = false;
        std::thread writer([&] {
            const Bytes piece = bytesOf("x");
            while (!closed) {
                client.tryWrite({&piece, 1});
                std::this_thread::yield();
            }
        });
        for (int round = 0; round < 20; ++round) {
            CHECK(*driver.read(server, 1) == "x");
            driver.write(server, "y");
            CHECK(*driver.read(client) == "y");
        }
        client.close();
        closed = true;
        writer.join();
    }
    SUBCASE("close ends a write that is waiting for room") {
        const std::string pattern = patternOf(moreThanSocketsHold);
        Bytes rest = fillSocket(client, bytesOf(pattern));
        Pending<std::size_t> written;
        client.write({&rest, 1}, written.callback());
        client.close();
        driver.await(written);
    }
#endif
}

inline void checkEndings(StreamDriver& driver, Stream& client, Stream& server) {
    SUBCASE("what was written before a close arrives, then the end") {
        driver.write(client, "goodbye");
        client.close();
        CHECK(driver.readExactly(server, 7) == "goodbye");
        CHECK(driver.read(server)->empty());
    }
    SUBCASE("close ends a pending read, and everything after it fails") {
        std::array<std::byte, 8> room{};
        Pending<std::size_t> count;
        server.read(room, count.callback());
        server.close();
        server.close();
        CHECK_FALSE(count.outcome.has_value());
        checkError(describe(driver.await(count)), Errc::ConnectionLost);
        checkError(describe(driver.read(server)), Errc::ConnectionLost);
        checkError(describe(driver.write(server, "late")), Errc::ConnectionLost);
        const Bytes piece = bytesOf("late");
        CHECK(server.tryWrite({&piece, 1}) == 0);
    }
    SUBCASE("writing to a peer that has gone is an error, not a signal") {
        client.close();
        Result<std::size_t> written = std::size_t{0};
        for (int attempt = 0; written && attempt < 100'000; ++attempt) {
            written = driver.write(server, "anyone?");
        }
        checkError(describe(written), Errc::ConnectionLost);
        const Bytes piece = bytesOf("anyone?");
        CHECK(server.tryWrite({&piece, 1}) == 0);
    }
}

inline void checkListening(StreamDriver& driver, const AnyTransport& transport,
                           Listener& listener) {
    const RpcAddress address{"127.0.0.1", listener.port()};

    SUBCASE("a port in use gives BindFailed and names it") {
        checkError(driver.tryListen(transport, address), Errc::BindFailed,
                   std::to_string(address.port));
        driver.link(transport, listener);
    }
    SUBCASE("port 0 gives each listener its own") {
        CHECK(listener.port() != 0);
        CHECK(driver.listen(transport)->port() != listener.port());
    }
    SUBCASE("close ends a pending accept, and later dials are Unreachable") {
        Pending<std::unique_ptr<Stream>> accepted;
        listener.accept(accepted.callback());
        listener.close();
        CHECK_FALSE(driver.await(accepted).has_value());
        checkError(driver.tryDial(transport, address), Errc::Unreachable);
    }
    SUBCASE("close ends an open, whichever step it has reached") {
        for (int steps = -1; steps < 6; ++steps) {
            const auto stream = transport.dial(driver.executor(), address);
            if (steps < 0) {
                stream->close();
            }
            Pending<void> opened;
            stream->open(opened.callback());
            for (int step = 0; step < steps; ++step) {
                driver.context.restart();
                driver.context.poll_one();
            }
            if (!opened.outcome) {
                stream->close();
                checkError(describe(driver.await(opened)), Errc::Unreachable);
            }
        }
    }
}

inline void checkStreamContract(const AnyTransport& transport) {
    const int inheritableBefore = inheritableSockets();
    StreamDriver driver;
    const auto listener = driver.listen(transport);
    const auto link = driver.link(transport, *listener);

    checkTransfers(driver, *link->client, *link->server);
    checkEndings(driver, *link->client, *link->server);
    checkListening(driver, transport, *listener);

    SUBCASE("a port that was just closed can be taken again") {
        link->server->close();
        listener->close();
        driver.link(transport, *driver.listen(transport, {"127.0.0.1", listener->port()}));
    }
    SUBCASE("both ends know that they share a host, and can name each other") {
        CHECK(link->client->isSameHost());
        CHECK(link->server->isSameHost());
        CHECK(link->client->remoteName().find(std::to_string(listener->port())) !=
              std::string::npos);
        CHECK_FALSE(link->server->remoteName().empty());
    }
    SUBCASE("no socket is inherited by child processes") {
        CHECK(inheritableSockets() == inheritableBefore);
    }
}

} // namespace streams
