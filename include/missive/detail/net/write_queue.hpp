// WriteQueue: a SendQueue that many threads add to, and the role of writing it out.
//
// Whoever adds to a queue that has no writer takes that role, and must call startWriter(). The role
// lasts until a batch is followed by nothing, so all that gathers meanwhile shares a write.
//
// Threads: any, holding `lock` except where noted. The connection outlives the writer's role.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <missive/detail/base/spin_lock.hpp>
#include <missive/detail/wire/send_queue.hpp>

namespace missive::detail {

enum class WriteBy : std::uint8_t {
    Worker,
    Anyone, // the calling thread, if it is no worker
    Sender, // the same, for a plain thread's send, which may be one of a stream
};

class WriteQueue {
public:
    class Drain {
    public:
        virtual void start(WriteBy by) noexcept = 0;

    protected:
        ~Drain() = default;
    };

    WriteQueue(Drain& drain, const Load& window) noexcept : queue_(window), drain_(drain) {}

    SendQueue* operator->() noexcept { return &queue_; }
    const SendQueue* operator->() const noexcept { return &queue_; }
    SendQueue& operator*() noexcept { return queue_; }

    bool hasWriter() const noexcept { return hasWriter_; }

    // Both return whether the caller has got the role.
    bool claimWriter() noexcept {
        isCorked_ = false;
        return !std::exchange(hasWriter_, true);
    }
    bool claimWriterUnlessCorked(bool isChannelFull) noexcept {
        return (isChannelFull || !holdsBack()) && !std::exchange(hasWriter_, true);
    }

    // After a batch: returns whether the writer goes on. If not, its role has ended.
    bool keepWriter(bool hasNews) noexcept {
        return hasWriter_ = hasNews || (queue_.ready().needsWriting() && !holdsBack());
    }

    void unlockAndWrite(Locked& guard, WriteBy by = WriteBy::Worker) noexcept {
        const bool isWriter = claimWriter();
        guard.unlock();
        if (isWriter) {
            startWriter(by);
        }
    }

    // These are called without the lock.

    void startWriter(WriteBy by) noexcept { drain_.start(by); }

    // While corked, sends from plain threads gather until they fill a write. Anything else uncorks.
    void cork() noexcept {
        const Locked guard(lock);
        isCorked_ = true;
    }
    void flushCorked(bool staysCorked) noexcept {
        Locked guard(lock);
        const bool isWriter = queue_.ready().needsWriting() && claimWriter();
        isCorked_ = staysCorked;
        guard.unlock();
        if (isWriter) {
            startWriter(WriteBy::Anyone);
        }
    }

    mutable SpinLock lock;

private:
    static constexpr std::size_t corkSize = std::size_t{60} << 10U;

    bool holdsBack() const noexcept { return isCorked_ && queue_.ready().size() < corkSize; }

    bool hasWriter_ = false;
    bool isCorked_ = false;
    SendQueue queue_;
    Drain& drain_;
};

} // namespace missive::detail
