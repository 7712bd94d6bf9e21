// PausedReaders: the connections that are not read because their peers hold too much.
//
// One timer asks them, oldest first, whether they may go on. So whoever frees memory has nobody to
// wake, and room goes to those that have waited longest.
//
// Threads: the I/O executor. Ownership: the env's connections, and the timer.
#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include <missive/detail/base/intrusive_list.hpp>
#include <missive/detail/net/io_queue.hpp>

namespace missive::detail {

class PausedReaders final : public Counted {
public:
    class Reader {
    public:
        bool isPaused() const noexcept { return isPaused_; }

        // It has waited so much longer. It may remove itself, and be added again.
        virtual void retry(Duration waited) = 0;

    protected:
        ~Reader() = default;

    private:
        friend PausedReaders;

        Reader* older_ = nullptr;
        Reader* newer_ = nullptr;
        bool isPaused_ = false;
    };

    void add(Reader& reader, IoQueue& io) {
        reader.isPaused_ = true;
        readers_.push(reader);
        ++count_;
        retryLater(io);
    }

    // Does nothing unless it is paused.
    void remove(Reader& reader) noexcept {
        if (std::exchange(reader.isPaused_, false)) {
            next_ = next_ == &reader ? reader.newer_ : next_;
            readers_.remove(reader);
            --count_;
        }
    }

private:
    // A longer list is gone through less often, so that waiting takes little of a core.
    [[gnu::noinline]] void retryLater(IoQueue& io) {
        if (count_ > 0 && !std::exchange(hasTimer_, true)) {
            const Duration pause = std::chrono::microseconds(10'000 + 20 * count_);
            io.after(pause, [self = Ptr(this), &io, pause] { self->retryAll(io, pause); });
        }
    }

    void retryAll(IoQueue& io, Duration waited) {
        next_ = readers_.front();
        for (std::int64_t left = count_; left > 0 && next_ != nullptr; --left) {
            std::exchange(next_, next_->newer_)->retry(waited);
        }
        hasTimer_ = false;
        retryLater(io);
    }

    IntrusiveList<Reader, &Reader::newer_, &Reader::older_> readers_;
    Reader* next_ = nullptr; // in retryAll(), where one reader's step may remove another
    std::int64_t count_ = 0;
    bool hasTimer_ = false;
};

} // namespace missive::detail
