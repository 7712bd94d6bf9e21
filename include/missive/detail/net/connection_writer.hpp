// How a connection writes: on which thread, and when.
//
// Threads: whoever holds the writer's role. What the socket does not take at once is finished on
// the I/O executor.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/connection.hpp>

namespace missive::detail {

// A worker writes when its queue gets to it, so that a turn's messages share the system call.
// From outside, a lone message is written at once, and a burst is left to a worker.
inline void Connection::startWriter(WriteBy by) noexcept {
    Driver& driver = *runtime().driver;
    isForOutsider_ = by != WriteBy::Worker && !driver.isRunningHere();
    const bool isLone =
        isForOutsider_ && (bytesRead_ != readAtLastWrite_ || driver.now() - lastWrite_ >= burstGap);
    isForBurst_ = isForOutsider_ && !isLone && by == WriteBy::Sender;
    if (isLone) {
        write();
    } else {
        driver.schedule(*this, When::InTurn);
    }
}

inline void Connection::creditLater() noexcept {
    delayFor(owner_->clock(), creditDelay)->whenSettled([self = Ptr(this)](Promise& /*due*/) {
        self->sendCredit();
    });
}

// A worker that keeps up with a stream makes many small writes, and takes a core to do it. So
// the sender writes full batches itself, and this timer the rest.
inline void Connection::uncorkLater() noexcept {
    delayFor(owner_->clock(), corkTime)
        ->whenSettled([self = Ptr(this), before = bytesWritten()](const Promise& due) {
            const bool goesOn = !due.error() && self->bytesWritten() - before >= 2 * streamSize;
            self->isStreaming_ = goesOn;
            self->uncork(goesOn);
            if (goesOn) {
                self->uncorkLater();
            }
        });
}

inline void Connection::write() noexcept {
    const Batch& batch = takeBatch();
    pieces_ = {batch.frames.bytes(), batch.chunk};
    readAtLastWrite_ = bytesRead_;
    if (isForBurst_ && batch.frames.size() >= streamSize) {
        cork();
        if (!isStreaming_.exchange(true)) {
            uncorkLater();
        }
    }
    if (advance(unwritten().empty() ? 0 : stream_->tryWrite(unwritten()))) {
        afterWrite();
    } else {
        owner_->post([this] { writeAndWait(); });
    }
}

inline void Connection::writeAndWait() {
    const auto onWritten = [this](const Result<std::size_t>& count) {
        if (count) {
            advance(*count) ? afterWrite() : writeAndWait();
        } else if (isDown()) {
            endWriting();
        } else {
            // The peer's last words may still be unread: the reader will find the end.
            hasWriteFailed_ = true;
        }
    };
    if (ranOutOfMemory([&] { stream_->write(unwritten(), onWritten); })) {
        dropForLackOfMemory();
        endWriting();
    }
}

inline std::span<const Bytes> Connection::unwritten() const noexcept {
    const std::size_t first = pieces_[0].empty() ? 1 : 0;
    return std::span(pieces_).subspan(first, (pieces_[1].empty() ? 1 : 2) - first);
}

// Returns whether the batch is written.
inline bool Connection::advance(std::size_t count) noexcept {
    bytesWritten_ += count;
    for (Bytes& piece : pieces_) {
        const std::size_t done = std::min(count, piece.size());
        piece = piece.subspan(done);
        count -= done;
    }
    return unwritten().empty();
}

inline void Connection::afterWrite() noexcept {
    if (isForOutsider_) {
        lastWrite_ = runtime().driver->now();
    }
    const AfterBatch next = endBatch();
    if (next == AfterBatch::More) {
        runtime().driver->schedule(*this, When::InTurn);
    } else if (next == AfterBatch::Closed) {
        owner_->post([this] { endWriting(); });
    }
}

// Gives back the writer's reference.
inline void Connection::endWriting() {
    const auto writers = Ptr<Connection>::adopt(this);
    isWriting_ = false;
    closeStream();
}

} // namespace missive::detail
