// TlsStream: carries a TlsSession's bytes over a TCP stream.
//
// Promises: what a write reports as taken has been handed to the socket, but for the rest of one
// tryWrite, which the next write finishes. close() sends no closing alert: frames carry their
// length, so a cut cannot pass for a whole message.
// Threads: as for Stream.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <missive/api/bytes.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/transport/asio_stream.hpp>
#include <missive/transport/tcp_stream.hpp>
#include <missive/transport/tls_session.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail {

class TlsStream final : public Stream {
public:
    using Wire = AsioStream<TcpSocket>;

    TlsStream(std::unique_ptr<Wire> wire, std::shared_ptr<TlsContext> context,
              std::optional<std::string> dialledHost)
        : wire_(std::move(wire)),
          session_(wire_->socket().get_executor(), std::move(context), std::move(dialledHost)) {}

    void open(Opened done) override {
        opened_ = std::move(done);
        wire_->open(continueWith<Direction::Read>([this](const Result<void>& connected) {
            if (connected) {
                continueHandshake();
            } else {
                finishOpen(connected);
            }
        }));
    }

    void read(std::span<std::byte> into, Transferred done) override {
        into_ = into;
        readDone_ = std::move(done);
        if (std::optional<Result<std::size_t>> outcome = decrypt()) {
            postTo(executor(), [this, outcome] { finishRead(*outcome); });
        } else {
            readMore();
        }
    }

    void write(std::span<const Bytes> pieces, Transferred done) override {
        writeDone_ = std::move(done);
        std::unique_lock lock(mutex_);
        if (hasLostBytes_) {
            throw std::bad_alloc();
        }
        const std::size_t taken = unsent_.empty() ? encrypt(pieces) : heldBack;
        const std::optional<RpcError> failure = session_.failure();
        lock.unlock();
        if (failure) {
            postTo(executor(), [this, failure] { finishWrite(*failure); });
            return;
        }
        flush([this, taken](const Result<void>& flushed) {
            finishWrite(flushed ? Result<std::size_t>(taken) : explainFailedWrite(flushed.error()));
        });
    }

    // Bytes cannot be unencrypted when the socket has no room for them. So the last one is then
    // reported as not taken, which brings the caller back to write() to send the rest.
    std::size_t tryWrite(std::span<const Bytes> pieces) override {
        const std::lock_guard lock(mutex_);
        if (!isOpen_ || hasLostBytes_ || !unsent_.empty()) {
            return 0;
        }
        std::size_t taken = 0;
        if (ranOutOfMemory([&] { taken = encrypt(pieces); })) {
            hasLostBytes_ = true;
        }
        if (taken == 0) {
            return 0;
        }
        unsent_ = unsent_.subspan(wire_->tryWrite({&unsent_, 1}));
        return unsent_.empty() ? taken : taken - heldBack;
    }

    void close() override {
        setOpen(false);
        wire_->close();
    }

    bool isSameHost() const override { return wire_->isSameHost(); }
    std::string remoteName() const override { return wire_->remoteName(); }

private:
    using Flushed = std::function<void(const Result<void>&)>;

    static constexpr std::size_t heldBack = 1;
    static constexpr std::size_t smallestRead = std::size_t{4} << 10U;
    // Many records per system call, yet few enough to still be in the cache when it copies them.
    static constexpr std::size_t largestBatch = std::size_t{256} << 10U;

    IoExecutor executor() const { return wire_->socket().get_executor(); }

    enum class Direction : std::uint8_t { Read, Write };

    // A callback for the wire. If it runs out of memory the session cannot go on, so the stream
    // closes, and fails open() or else the transfer in that direction.
    template <Direction Way, class Step>
    struct Continuation {
        TlsStream* stream;
        Step step;

        void operator()(const auto& outcome) {
            if (ranOutOfMemory([&] { step(outcome); })) [[unlikely]] {
                stream->failForLackOfMemory(Way);
            }
        }
    };
    template <Direction Way, class Step>
    Continuation<Way, Step> continueWith(Step step) {
        return {this, std::move(step)};
    }

    void failForLackOfMemory(Direction way) {
        close();
        if (opened_) {
            finishOpen(outOfMemory(Errc::Unreachable));
        } else if (way == Direction::Read) {
            finishRead(outOfMemory(Errc::ConnectionLost));
        } else {
            finishWrite(outOfMemory(Errc::ConnectionLost));
        }
    }

    // Until the stream is open no other thread touches the session, so this takes no lock.
    void continueHandshake() {
        const bool succeeded = session_.handshake();
        takeOutgoing();
        const bool hasToldPeer = !unsent_.empty();
        flush([this, succeeded, hasToldPeer](const Result<void>& flushed) {
            if (session_.failure() && hasToldPeer && !session_.isDialler()) {
                lingerThenFail();
            } else if (session_.failure()) {
                finishOpen(*session_.failure());
            } else if (!flushed) {
                finishOpen(cutShort(flushed.error().what()));
            } else if (succeeded && wire_->socket().is_open()) {
                finishOpen({});
            } else {
                awaitHandshake(); // which also reports a close()
            }
        });
    }

    void awaitHandshake() {
        readWire([this](const Result<std::size_t>& count) {
            if (count.value_or(0U) == 0) {
                finishOpen(cutShort(count ? "closed by the peer" : count.error().what()));
                return;
            }
            session_.receive(noteReceived(*count));
            continueHandshake();
        });
    }

    static RpcError cutShort(const char* cause) {
        return {Errc::Unreachable, join({cause, " during the TLS handshake"})};
    }

    // Closing with bytes unread resets the connection, which can destroy the alert on its way.
    // A refused peer hangs up once it has the alert; one that does not meets the env's deadline.
    void lingerThenFail() {
        asio::error_code ignored;
        wire_->socket().shutdown(TcpSocket::shutdown_send, ignored);
        discardUntilClosed(largestBatch);
    }

    void discardUntilClosed(std::size_t patience) {
        readWire([this, patience](const Result<std::size_t>& count) {
            if (count && *count > 0 && *count < patience) {
                discardUntilClosed(patience - *count);
            } else {
                finishOpen(*session_.failure());
            }
        });
    }

    void finishOpen(const Result<void>& outcome) {
        setOpen(outcome.has_value());
        std::exchange(opened_, nullptr)(outcome);
    }

    // The outcome of the current read, or none if that takes more bytes from the peer.
    std::optional<Result<std::size_t>> decrypt(Bytes received = {}) {
        const std::lock_guard lock(mutex_);
        if (!isOpen_) {
            return RpcError(Errc::ConnectionLost, causeOf(asio::error::operation_aborted));
        }
        if (!received.empty()) {
            session_.receive(received);
        }
        const std::size_t count = session_.decrypt(into_);
        if (count == 0 && session_.failure()) {
            return *session_.failure();
        }
        return count > 0 || session_.hasEnded() ? std::optional(count) : std::nullopt;
    }

    void readMore() {
        readWire([this](const Result<std::size_t>& count) {
            if (count.value_or(0U) == 0) {
                finishRead(count);
            } else if (const auto outcome = decrypt(noteReceived(*count))) {
                finishRead(*outcome);
            } else {
                readMore();
            }
        });
    }

    void finishRead(const Result<std::size_t>& outcome) {
        std::exchange(readDone_, nullptr)(outcome);
    }

    template <std::invocable<const Result<std::size_t>&> Step>
    void readWire(Step step) {
        wire_->read(readSpace(), continueWith<Direction::Read>(std::move(step)));
    }

    // The buffer grows while reads fill it, and shrinks again when traffic is light.
    std::span<std::byte> readSpace() {
        const std::size_t wanted = std::clamp(4 * received_.size(), smallestRead, largestBatch);
        const bool wasFull = received_.size() == received_.capacity();
        if ((wasFull && wanted > received_.capacity()) || wanted < received_.capacity() / 16) {
            received_ = {};
            received_.reserve(wanted);
        }
        received_.clear();
        return {received_.data(), received_.capacity()};
    }

    Bytes noteReceived(std::size_t count) { return {received_.extend(count), count}; }

    // Needs mutex_.
    std::size_t encrypt(std::span<const Bytes> pieces) {
        const std::size_t taken = session_.encrypt(pieces, largestBatch);
        takeOutgoing();
        return taken;
    }

    // Sends from a second buffer, because a read may add to the session's meanwhile.
    void takeOutgoing() {
        sending_.swap(session_.outgoing());
        session_.outgoing().clear();
        if (sending_.size() < session_.outgoing().capacity() / 64) {
            session_.outgoing() = {};
        }
        unsent_ = sending_.bytes();
    }

    void flush(Flushed done) {
        wire_->write({&unsent_, 1},
                     continueWith<Direction::Write>(
                         [this, done = std::move(done)](const Result<std::size_t>& count) mutable {
                             if (!count) {
                                 done(count.error());
                             } else if (unsent_ = unsent_.subspan(*count); unsent_.empty()) {
                                 done({});
                             } else {
                                 flush(std::move(done));
                             }
                         }));
    }

    // A peer that refuses this side's certificate may hang up before its alert has been read.
    RpcError explainFailedWrite(const RpcError& error) {
        const std::lock_guard lock(mutex_);
        if (!isOpen_ || session_.isAccepted()) {
            return error;
        }
        return session_.failure().value_or(RpcError(
            Errc::AuthFailed, join({"the peer hung up without accepting this side's certificate (",
                                    error.what(), ")"})));
    }

    void finishWrite(const Result<std::size_t>& outcome) {
        std::exchange(writeDone_, nullptr)(outcome);
    }

    void setOpen(bool open) {
        const std::lock_guard lock(mutex_);
        isOpen_ = open;
    }

    std::unique_ptr<Wire> wire_;
    Opened opened_;

    Transferred readDone_;
    std::span<std::byte> into_;
    ByteBuffer received_;

    // These belong to the one write or tryWrite under way.
    Transferred writeDone_;
    ByteBuffer sending_;
    Bytes unsent_;

    std::mutex mutex_; // guards what follows, since tryWrite may race with a read or close()
    TlsSession session_;
    bool isOpen_ = false;
    bool hasLostBytes_ = false; // tryWrite ran out of memory, and leaves it to write() to say so
};

} // namespace missive::detail
