// RawPeer: a blocking loopback socket that a test scripts byte by byte. Server: a real env for it
// to talk to, which keeps what it reports.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <doctest/doctest.h>

#include "calc.hpp"
#include "support/failures.hpp"
#include "support/waiting.hpp"

namespace wire_test {

class RawPeer {
public:
    // Not connected yet. The socket exists already, so that dialling needs no descriptor.
    RawPeer() {
        socket_.open(asio::ip::tcp::v4());
        // So that the system hides little of what a peer leaves unread.
        socket_.set_option(asio::socket_base::receive_buffer_size(256 * kib));
    }

    void dial(const missive::RpcAddress& address) {
        socket_.connect({asio::ip::address_v4::loopback(), address.port});
        socket_.set_option(asio::ip::tcp::no_delay(true));
    }

    missive::RpcAddress listen() {
        acceptor_ = {io_, {asio::ip::address_v4::loopback(), 0}};
        return {"127.0.0.1", acceptor_.local_endpoint().port()};
    }
    void accept() { socket_ = acceptor_.accept(); }

    // Dials, and goes through the whole handshake.
    void join(const missive::RpcAddress& address, const Greeting& greeting = {}) {
        dial(address);
        greet(greeting);
    }
    void greet(const Greeting& greeting = {}) {
        write(hello(greeting) + frame(Claim, u64(1)));
        REQUIRE(read(magic.size()) == magic);
        REQUIRE_FALSE(next(Welcome).empty());
    }

    // Returns false if the other side has closed.
    bool write(std::string_view bytes) {
        asio::error_code error;
        while (!bytes.empty() && !error) {
            bytes.remove_prefix(socket_.write_some(asio::buffer(bytes), error));
        }
        return !error;
    }

    // Returns less only if the other side has closed.
    std::string read(std::size_t count) {
        std::string bytes(count, '\0');
        std::size_t filled = 0;
        for (asio::error_code error; filled < count && !error;) {
            filled += socket_.read_some(asio::buffer(bytes) + filled, error);
        }
        return bytes.substr(0, filled);
    }

    // A whole frame; empty at the end of the stream.
    std::string next() {
        const std::string size = read(4);
        return size.size() < 4 ? "" : size + read(numberIn(size) - 4);
    }
    std::string next(Kind kind) {
        std::string found = next();
        while (!found.empty() && found[4] != static_cast<char>(kind)) {
            found = next();
        }
        return found;
    }

    // Returns once the env has dealt with all that was written.
    bool ping() { return write(frame(Ping)) && !next(Pong).empty(); }

    void awaitClose() {
        while (!read(64 * kib).empty()) {
        }
    }
    void close() { socket_.close(); }

private:
    asio::io_context io_;
    asio::ip::tcp::socket socket_{io_};
    asio::ip::tcp::acceptor acceptor_{io_};
};

using support::mentions;

class Journal : public support::Diary {
public:
    // Waits for the first line that mentions `part`.
    std::string await(std::string_view part) const {
        for (std::size_t count = 1;; ++count) {
            INFO("waiting for \"", part, "\" after: ", text());
            if (std::string line = support::Diary::await(count)[count - 1]; mentions(line, part)) {
                return line;
            }
        }
    }
};

// With the endpoints "calc" and "stuck". It sends no heartbeats while a test lasts.
struct Server {
    explicit Server(missive::RpcEnvConfig config = {}) : env(reporting(std::move(config))) {
        env.setupEndpoint<Stuck>("stuck");
    }

    missive::RpcEnvConfig reporting(missive::RpcEnvConfig config) {
        config.port = 0;
        config.connectTimeout = config.shutdownTimeout = support::patience;
        config.heartbeatInterval = config.heartbeatTimeout = std::chrono::hours(1);
        config.onLog = [this](missive::LogLevel /*level*/, std::string_view line) {
            log.add(std::string(line));
        };
        config.onDeadLetter = [this](const missive::DeadLetter& letter) {
            deadLetters.add(letter.reason.what());
        };
        return config;
    }

    Journal log;
    Journal deadLetters;
    missive::RpcEnv env;
    missive::RpcEndpointRef<CalcApi> calc = env.setupEndpoint<Calc>("calc");
};

} // namespace wire_test
