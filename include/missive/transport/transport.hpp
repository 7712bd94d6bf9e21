// The transport policy: how two envs get an ordered, reliable stream of bytes.
//
// Threads: the env gives its transport one executor, which runs one function at a time. It calls
// everything here on that executor, except where noted, and expects every callback there: exactly
// once, after close() too, and never from inside the call that was given it. A call that throws
// std::bad_alloc must have started nothing: its callback is not expected, and the connection ends.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include <asio/any_io_executor.hpp>

#include <missive/api/address.hpp>
#include <missive/api/bytes.hpp>
#include <missive/api/config.hpp>
#include <missive/api/result.hpp>

namespace missive {

using IoExecutor = asio::any_io_executor;

// One connection. It is kept until its callbacks have run, with at most one read and one write
// under way. Errors give the bare cause: the env adds the endpoint and the address.
class Stream {
public:
    using Opened = std::function<void(Result<void>)>;
    using Transferred = std::function<void(Result<std::size_t>)>;

    Stream() = default;
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    virtual ~Stream() = default;

    // Connects, if this side dialled, and authenticates. Fails with Unreachable or AuthFailed.
    virtual void open(Opened done) = 0;

    // Reads at least one byte, or none when the peer has closed.
    virtual void read(std::span<std::byte> into, Transferred done) = 0;

    // Writes at least one byte. The list of pieces, like the bytes, stays valid until `done`.
    virtual void write(std::span<const Bytes> pieces, Transferred done) = 0;

    // Optional shortcut, called on any thread, in place of a write: takes what fits without
    // waiting. It may race with read() and close(). On any trouble it returns 0. What it
    // leaves is offered next, unchanged, to write().
    virtual std::size_t tryWrite(std::span<const Bytes> /*pieces*/) { return 0; }

    // Ends whatever is under way, open() included. May be called again.
    virtual void close() = 0;

    // Once open: whether a loopback address means the same machine at both ends.
    virtual bool isSameHost() const = 0;

    // The far end, for log lines.
    virtual std::string remoteName() const = 0;
};

class Listener {
public:
    using Accepted = std::function<void(Result<std::unique_ptr<Stream>>)>;

    Listener() = default;
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    virtual ~Listener() = default;

    virtual std::uint16_t port() const = 0;

    // Waits for one connection. The env calls again after `done`, and pauses after an error.
    virtual void accept(Accepted done) = 0;

    virtual void close() = 0;
};

// `listen` is called by the env's constructor, once per port that it tries. It throws BindFailed
// if another port might do, and InvalidConfig if none would. `dial` only makes the stream.
template <class T>
concept Transport =
    std::move_constructible<T> && requires(T transport, const IoExecutor& executor,
                                           const RpcAddress& address, const RpcEnvConfig& config) {
        { transport.listen(executor, address, config) } -> std::same_as<std::unique_ptr<Listener>>;
        { transport.dial(executor, address) } -> std::same_as<std::unique_ptr<Stream>>;
    };

} // namespace missive
