// Writer: writes an outbox's batches to a stream, and decides on which thread and when.
//
// Threads: whoever holds the writer's role; see WriteQueue. What the stream does not take at once
// is finished on the I/O executor.
// Ownership: its connection, which stays alive until it has been told onWriterStopped().
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include <missive/detail/net/io_queue.hpp>
#include <missive/detail/net/outbox.hpp>

namespace missive::detail {

class Writer final : public WriteQueue::Drain, private Job {
public:
    class Owner : public Counted {
    public:
        // On the I/O executor: the outbox has closed and all is written, or a write has failed.
        virtual void onWriterStopped(bool isOutOfMemory) = 0;
    };

    Writer(Owner& owner, IoQueue& io, const Relaxed<std::uint64_t>& bytesRead) noexcept
        : owner_(owner), io_(io), driver_(*io.runtime().driver), bytesRead_(bytesRead) {}

    // Call this before anything is to be written.
    void attach(Outbox& outbox, Stream& stream) noexcept {
        outbox_ = &outbox;
        stream_ = &stream;
    }

    std::uint64_t bytesWritten() const noexcept { return bytesWritten_; }

    // A worker writes when its queue gets to it, so that a turn's messages share the system call.
    // Another thread writes a lone message itself, which halves the time of a blocking ask. It
    // leaves a burst to a worker, or a one-way stream would lose 94% of its rate.
    [[gnu::noinline]] void start(WriteBy by) noexcept override {
        isForOutsider_ = by != WriteBy::Worker && !driver_.isRunningHere();
        const bool isLone = isForOutsider_ && (bytesRead_ != readAtLastWrite_ ||
                                               driver_.now() - lastWrite_ >= burstGap);
        isForBurst_ = isForOutsider_ && !isLone && by == WriteBy::Sender;
        isLone ? write() : driver_.schedule(*this, When::LaterHere);
    }

    // Any thread. Lets go of the memory that a burst needed.
    [[gnu::cold]] void trimBuffers() noexcept {
        WriteQueue& queue = outbox_->queue();
        if (const Locked guard(queue.lock); !queue.hasWriter() && !queue->ready().needsWriting()) {
            queue->ready() = {};
            batch_ = {};
            outbox_->responder().setWriteBuffers(0);
        }
    }

private:
    static constexpr Duration burstGap = std::chrono::microseconds(10);
    static constexpr Duration corkTime = std::chrono::microseconds(400);
    static constexpr std::size_t streamSize = 2048; // gathered while a worker came to write

    bool isIo() const noexcept override { return true; }
    void run(const YieldFlag& /*shouldYield*/) noexcept override { write(); }

    void write() noexcept {
        WriteQueue& queue = outbox_->queue();
        Locked guard(queue.lock);
        outbox_->responder().putNews();
        queue->refill(batch_);
        guard.unlock();
        if (!batch_.assemble()) [[unlikely]] {
            io_.post([this] { owner_.onWriterStopped(true); });
            return;
        }
        readAtLastWrite_ = bytesRead_;
        const std::span<const Bytes> pieces = batch_.unwritten();
        if (isForBurst_ && !pieces.empty() && pieces[0].size() >= streamSize) {
            queue.cork();
            if (!hasCorkTimer_.exchange(true)) {
                flushLater();
            }
        }
        if (!advance(pieces.empty() ? 0 : stream_->tryWrite(pieces))) {
            io_.post([this] { writeAndWait(); });
        }
    }

    // A worker that keeps up with a stream makes many small writes, and takes a core to do it. So
    // the sender writes full batches itself, and this timer the rest. That earns a stream 15%.
    [[gnu::noinline]] void flushLater() noexcept {
        delayFor(io_.clock(), corkTime)
            ->whenSettled(
                [this, alive = Ptr(&owner_), before = bytesWritten()](const Promise& due) {
                    const bool goesOn = !due.error() && bytesWritten() - before >= 2 * streamSize;
                    hasCorkTimer_ = goesOn;
                    outbox_->queue().flushCorked(goesOn);
                    if (goesOn) {
                        flushLater();
                    }
                });
    }

    void writeAndWait() {
        const auto onWritten = [this](const Result<std::size_t>& count) {
            if (!count) {
                owner_.onWriterStopped(false);
            } else if (!advance(*count)) {
                writeAndWait();
            }
        };
        if (ranOutOfMemory([&] { stream_->write(batch_.unwritten(), onWritten); })) {
            owner_.onWriterStopped(true);
        }
    }

    // The two buffers take turns, and are kept for reuse. Those of many peers add up, so they
    // shrink with the window. Call this between batches, with the lock held.
    void countBuffers(Responder& responder, const FrameBuffer& ready) noexcept {
        const std::uint64_t kept =
            std::min<std::uint64_t>(responder.envBudget().window(), 4 * SendQueue::batchSize);
        if (batch_.spareCapacity() > kept) {
            batch_ = {};
        }
        responder.setWriteBuffers(batch_.spareCapacity() + ready.spareCapacity());
    }

    // Returns whether the batch is written. If so the role may have ended, and this may be gone.
    bool advance(std::size_t count) noexcept {
        bytesWritten_ += count;
        if (!batch_.advance(count)) {
            return false;
        }
        if (isForOutsider_) {
            lastWrite_ = driver_.now();
        }
        WriteQueue& queue = outbox_->queue();
        Responder& responder = outbox_->responder();
        Locked guard(queue.lock);
        countBuffers(responder, queue->ready());
        const Waiters flowing = responder.onWritten();
        const bool isClosed = queue->isClosed();
        const bool goesOn = isClosed ? queue->ready().needsWriting()
                                     : queue.keepWriter(queue->hasTurns() || responder.hasNews());
        guard.unlock();
        flowing.succeedAll();
        if (goesOn) {
            driver_.schedule(*this, When::LaterHere);
        } else if (isClosed) {
            io_.post([this] { owner_.onWriterStopped(false); });
        }
        return true;
    }

    Owner& owner_;
    IoQueue& io_;
    Driver& driver_;
    const Relaxed<std::uint64_t>& bytesRead_;
    Outbox* outbox_ = nullptr;
    Stream* stream_ = nullptr;

    Batch batch_;
    bool isForOutsider_ = false;
    bool isForBurst_ = false;
    // Sequentially consistent, so that a writer that corks either sees the timer end, or corks
    // before that timer's last flush.
    std::atomic<bool> hasCorkTimer_{false};
    TimePoint lastWrite_;
    std::uint64_t readAtLastWrite_ = 0;
    Relaxed<std::uint64_t> bytesWritten_;
};

} // namespace missive::detail
