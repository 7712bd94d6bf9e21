// StreamDriver: drives transports on one io_context, so that a test reads as a sequence of steps.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <asio/io_context.hpp>
#include <doctest/doctest.h>

#include <missive/transport/transport.hpp>

#include "support/any_transport.hpp"

namespace streams {

using missive::Bytes;
using missive::Errc;
using missive::IoExecutor;
using missive::Listener;
using missive::Result;
using missive::RpcAddress;
using missive::RpcEnvConfig;
using missive::RpcError;
using missive::Stream;
using support::AnyTransport;

// Catches the outcome of one operation.
template <class R>
struct Pending {
    std::optional<Result<R>> outcome;

    std::function<void(Result<R>)> callback() {
        return [this](Result<R> result) {
            CHECK_FALSE_MESSAGE(outcome.has_value(), "a callback ran twice");
            outcome.emplace(std::move(result));
        };
    }
};

// "ok", or the code and text of the error.
template <class R>
std::string describe(const Result<R>& result) {
    return result ? "ok"
                  : std::string(errcName(result.error().code())) + ": " + result.error().what();
}

inline std::string describeThrow(const std::function<void()>& action) {
    try {
        action();
        return "ok";
    } catch (const RpcError& error) {
        return describe(Result<void>(error));
    }
}

inline void checkError(const std::string& described, Errc code, std::string_view cause = "") {
    INFO(described);
    CHECK(described.starts_with(errcName(code)));
    CHECK(described.find(cause) != std::string::npos);
}

inline Bytes bytesOf(std::string_view text) {
    return std::as_bytes(std::span(text));
}

// Both ends of a connection, being opened.
struct Link {
    std::unique_ptr<Stream> client;
    std::unique_ptr<Stream> server;
    Pending<void> clientOpen;
    Pending<void> serverOpen;
};

class StreamDriver {
public:
    IoExecutor executor() { return context.get_executor(); }

    void step() {
        context.restart();
        REQUIRE_MESSAGE(context.run_one() == 1, "a callback never ran");
    }

    template <class R>
    Result<R>& await(Pending<R>& pending) {
        while (!pending.outcome) {
            step();
        }
        return *pending.outcome;
    }

    std::unique_ptr<Listener> listen(const AnyTransport& transport,
                                     const RpcAddress& address = {"127.0.0.1", 0},
                                     const RpcEnvConfig& config = {}) {
        return transport.listen(executor(), address, config);
    }

    std::string tryListen(const AnyTransport& transport, const RpcAddress& address) {
        return describeThrow([&] { listen(transport, address); });
    }

    std::string tryDial(const AnyTransport& transport, const RpcAddress& address) {
        const auto stream = transport.dial(executor(), address);
        Pending<void> opened;
        stream->open(opened.callback());
        CHECK_FALSE(opened.outcome.has_value());
        return describe(await(opened));
    }

    std::unique_ptr<Link> startLink(const AnyTransport& transport, Listener& listener,
                                    const std::string& host = "127.0.0.1") {
        auto link = std::make_unique<Link>();
        link->client = transport.dial(executor(), {host, listener.port()});
        link->client->open(link->clientOpen.callback());
        Pending<std::unique_ptr<Stream>> accepted;
        listener.accept(accepted.callback());
        while (!accepted.outcome) {
            step();
            if (!accepted.outcome && link->clientOpen.outcome) {
                REQUIRE(describe(*link->clientOpen.outcome) == "ok");
            }
        }
        link->server = std::move(*accepted.outcome).value();
        link->server->open(link->serverOpen.callback());
        return link;
    }

    std::unique_ptr<Link> link(const AnyTransport& transport, Listener& listener,
                               const std::string& host = "127.0.0.1") {
        auto link = startLink(transport, listener, host);
        REQUIRE(describe(await(link->clientOpen)) == "ok");
        REQUIRE(describe(await(link->serverOpen)) == "ok");
        return link;
    }

    Result<std::size_t> write(Stream& stream, std::span<const Bytes> pieces) {
        Pending<std::size_t> written;
        stream.write(pieces, written.callback());
        CHECK_FALSE(written.outcome.has_value());
        return await(written);
    }

    Result<std::size_t> write(Stream& stream, std::string_view text) {
        const Bytes piece = bytesOf(text);
        return write(stream, {&piece, 1});
    }

    // One read, of at most `room` bytes.
    Result<std::string> read(Stream& stream, std::size_t room = 1024) {
        std::string text(room, '\0');
        Pending<std::size_t> count;
        stream.read(std::as_writable_bytes(std::span(text)), count.callback());
        CHECK_FALSE(count.outcome.has_value());
        if (!await(count)) {
            return count.outcome->error();
        }
        text.resize(**count.outcome);
        return text;
    }

    std::string readExactly(Stream& stream, std::size_t size) {
        std::string text;
        while (text.size() < size) {
            const std::string more =
                *read(stream, std::min<std::size_t>(size - text.size(), 65'000));
            REQUIRE_FALSE(more.empty());
            text += more;
        }
        return text;
    }

    asio::io_context context;
};

} // namespace streams
