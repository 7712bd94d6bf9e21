// Socket: one end of a simulated connection, as the kernel would keep it.
//
// Bytes arrive in order, cut wherever the seed says. A writer waits while the far end has
// `capacity` bytes unread or on their way. Callbacks run on the executor of the socket's process.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <missive/testing/diagram.hpp>
#include <missive/testing/link.hpp>
#include <missive/testing/process.hpp>

namespace missive::detail::sim {

class Socket : public std::enable_shared_from_this<Socket> {
public:
    Socket(std::shared_ptr<Process> owner, std::string host, Link& link, std::size_t capacity)
        : process(std::move(owner)), farHost(std::move(host)), link_(link), capacity_(capacity) {}

    // The acceptor's end is connected at once, the dialler's when the news has reached it.
    void answer(Socket& dialler, std::shared_ptr<Tap> tap) {
        far_ = dialler.weak_from_this();
        dialler.far_ = weak_from_this();
        dialler.tap_ = tap_ = std::move(tap);
        dialler.isDialler_ = true;
        isConnected_ = true;
        tellFarEnd(0, [](Socket& other) { other.isConnected_ = true; });
    }

    void open(Stream::Opened done) {
        onOpened_ = std::move(done);
        proceed();
    }
    void read(std::span<std::byte> into, Stream::Transferred done) {
        readInto_ = into;
        onRead_ = std::move(done);
        proceed();
    }
    void write(std::span<const Bytes> pieces, Stream::Transferred done) {
        toWrite_ = pieces;
        onWritten_ = std::move(done);
        proceed();
    }

    std::size_t tryWrite(std::span<const Bytes> pieces) {
        const auto other = far_.lock();
        if (failure_ || hasFarEndClosed_) {
            return 0;
        }
        std::size_t offered = 0;
        for (const Bytes piece : pieces) {
            offered += piece.size();
        }
        if (!other || other->failure_) {
            return offered; // nobody is there, and this end has yet to find out
        }
        const std::size_t count = someOf(std::min(offered, capacity_ - other->unread().size()));
        if (std::size_t left = count; left > 0) {
            for (const Bytes piece : pieces) {
                other->inbound_ += asText(piece).substr(0, left);
                left -= std::min(left, piece.size());
            }
            tellFarEnd(count, [count](Socket& end) { end.arrived_ += count; });
        }
        return count;
    }

    // The far end finds out once it has read what was written.
    void close() {
        if (!failure_) {
            tellFarEnd(0, [](Socket& other) { other.hasFarEndClosed_ = true; });
            fail("the socket was closed");
        }
    }

    // The far end is not told.
    void fail(const char* cause) {
        if (!failure_) {
            failure_.emplace(isConnected_ ? Errc::ConnectionLost : Errc::Unreachable, cause);
            proceed();
        }
    }
    bool hasFailed() const noexcept { return failure_.has_value(); }

    // Completes whatever can be completed.
    void proceed() {
        if (onOpened_ && (failure_ || isConnected_)) {
            complete(onOpened_, failure_ ? Result<void>(*failure_) : Result<void>());
        }
        proceedWriting();
        proceedReading();
    }

    const std::shared_ptr<Process> process;
    const std::string farHost;

private:
    void proceedWriting() {
        if (!onWritten_) {
            return;
        }
        if (failure_ || hasFarEndClosed_) {
            complete(onWritten_, failure_.value_or(RpcError(Errc::ConnectionLost, "broken pipe")));
        } else if (const std::size_t count = tryWrite(toWrite_); count > 0) {
            complete(onWritten_, count);
        }
    }

    void proceedReading() {
        if (onRead_ && failure_) {
            complete(onRead_, *failure_);
        } else if (onRead_ && !process->hasStoppedReading && (arrived_ > 0 || hasFarEndClosed_)) {
            complete(onRead_, take(readInto_));
            if (const auto other = far_.lock()) {
                other->proceedWriting();
            }
        }
    }

    std::size_t take(std::span<std::byte> into) {
        const std::size_t count = someOf(std::min(into.size(), arrived_));
        std::memcpy(into.data(), unread().data(), count);
        arrived_ -= count;
        taken_ += count;
        if (taken_ > inbound_.size() / 2) {
            inbound_.erase(0, std::exchange(taken_, 0));
        }
        if (tap_) {
            tap_->onRead(isDialler_, into.first(count));
        }
        return count;
    }

    std::string_view unread() const { return std::string_view(inbound_).substr(taken_); }

    std::size_t someOf(std::size_t count) const {
        Random& random = process->scheduler().random;
        return count > 1 && random.oneIn(4) ? 1 + random.below(count) : count;
    }

    template <class News>
    void tellFarEnd(std::size_t size, News news) {
        lastArrival_ = link_.carry(size, lastArrival_, [end = far_, news] {
            if (const auto other = end.lock()) {
                news(*other);
                other->proceed();
            }
        });
    }

    template <class Callback, class Outcome>
    void complete(Callback& callback, Outcome outcome) {
        process->postIo([done = std::exchange(callback, {}), outcome] { done(outcome); });
    }

    Link& link_;
    std::size_t capacity_;
    std::weak_ptr<Socket> far_;
    std::shared_ptr<Tap> tap_;
    TimePoint lastArrival_;
    bool isDialler_ = false;
    bool isConnected_ = false;
    bool hasFarEndClosed_ = false;
    std::optional<RpcError> failure_;

    std::string inbound_; // `taken_` bytes have been read, `arrived_` may be, the rest is under way
    std::size_t taken_ = 0;
    std::size_t arrived_ = 0;

    Stream::Opened onOpened_;
    Stream::Transferred onRead_;
    Stream::Transferred onWritten_;
    std::span<std::byte> readInto_;
    std::span<const Bytes> toWrite_;
};

} // namespace missive::detail::sim
