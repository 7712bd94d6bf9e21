// ReadThrottle: reports what a connection has read to its peer's budget, pauses the reading while
// that allows no more, and gives up on a peer that stays paused without progress.
//
// Threads: the I/O executor. Ownership: its connection.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <missive/detail/net/outbox.hpp>
#include <missive/detail/net/paused_readers.hpp>
#include <missive/detail/wire/frame_reader.hpp>

namespace missive::detail {

class ReadThrottle final : public PausedReaders::Reader {
public:
    class Owner {
    public:
        virtual IoQueue& io() const noexcept = 0;

        // The frame reader may still have whole frames.
        virtual void resumeReading() = 0;
        // Called now and then during a pause. There is a cause once it has lasted too long.
        virtual void onStillPaused(const Cause* overdue) = 0;

    protected:
        ~Owner() = default;
    };

    ReadThrottle(Owner& owner, PausedReaders& paused, FrameReader& frames, Outbox& outbox) noexcept
        : owner_(owner), paused_(&paused), frames_(frames), outbox_(outbox) {}

    // Call this after each frame. Returns whether to take the next. One read can bring thousands
    // of frames, which cost many times their size, so the budget is not asked only at its end.
    bool onFrame(const Fields& frame) {
        if (needsCredit(frame.kind())) {
            arrived_ += {1, frame.frameSize()};
        }
        constexpr std::uint8_t framesPerReport = 128;
        if (++frameCount_ == framesPerReport) [[unlikely]] {
            isCutShort_ = !report().mayRead;
        }
        return !isCutShort_;
    }

    // Call this before each read. If it returns false, the owner hears from it later.
    bool mayReadOrPause() {
        const Responder::Standing standing = report();
        if (standing.mayRead && !isCutShort_) [[likely]] {
            return true;
        }
        pause(standing.held);
        return false;
    }

    // The connection is ending.
    void stop() {
        paused_->remove(*this);
        report();
    }

private:
    [[gnu::noinline]] Responder::Standing report() {
        frameCount_ = 0;
        Intake intake = frames_.intake();
        intake.arrived = std::exchange(arrived_, {});
        const Responder::Standing standing = outbox_.onRead(intake);
        // The buffers of many peers add up, so they shrink with the window.
        frames_.limitReads(standing.window / 4);
        return standing;
    }

    [[gnu::cold]] void pause(std::uint64_t held) {
        frames_.shrink();
        leastHeld_ = held;
        withoutProgress_ = {};
        paused_->add(*this, owner_.io());
        if (!std::exchange(hasWarned_, true)) {
            outbox_.runtime().reporter.warn(
                Topic::Peers, {"peer ", outbox_.peer().toString(),
                               " is not read for now: ", outbox_.responder().whyFull()});
        }
    }

    // Time is counted in retries, so that a process that was itself paused blames nobody.
    [[gnu::cold]] void retry(Duration waited) override {
        const Responder::Standing standing = report();
        if (standing.mayRead) {
            paused_->remove(*this);
            isCutShort_ = false;
            owner_.resumeReading();
            return;
        }
        withoutProgress_ = standing.held < leastHeld_ ? Duration() : withoutProgress_ + waited;
        leastHeld_ = std::min(leastHeld_, standing.held);
        const Duration timeout = outbox_.runtime().config.sendTimeout;
        if (withoutProgress_ <= timeout) {
            owner_.onStillPaused(nullptr);
            return;
        }
        const Cause cause{Errc::ConnectionLost,
                          join({outbox_.responder().whyFull(), ", and none of it was freed for ",
                                timeout, " (sendTimeout)"})};
        owner_.onStillPaused(&cause);
    }

    Owner& owner_;
    const Ptr<PausedReaders> paused_;
    FrameReader& frames_;
    Outbox& outbox_;

    Load arrived_;                // since the last report
    std::uint64_t leastHeld_ = 0; // during this pause
    Duration withoutProgress_{};
    std::uint8_t frameCount_ = 0;
    bool isCutShort_ = false; // frames were left in the frame reader
    bool hasWarned_ = false;
};

} // namespace missive::detail
