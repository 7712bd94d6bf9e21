// ReadThrottle: decides when one connection is read. It reports what has arrived to the peer's
// budget, pauses while that allows no more, and gives up on a peer that stays paused without
// progress.
//
// Threads: the I/O executor. Ownership: its connection.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <missive/detail/net/outbox.hpp>
#include <missive/detail/net/read_scheduler.hpp>
#include <missive/detail/wire/frame_reader.hpp>

namespace missive::detail {

class ReadThrottle final : public ReadScheduler::Reader {
public:
    class Owner {
    public:
        // The frame reader may still have whole frames.
        virtual void resumeReading() = 0;
        // Called now and then during a pause. There is a cause once it has lasted too long.
        virtual void onStillPaused(const Cause* overdue) = 0;

    protected:
        ~Owner() = default;
    };

    ReadThrottle(Owner& owner, ReadScheduler& scheduler, FrameReader& frames,
                 Outbox& outbox) noexcept
        : owner_(owner), scheduler_(&scheduler), frames_(frames), outbox_(outbox) {}

    void onBytes(std::size_t count) noexcept { work_ += static_cast<std::uint32_t>(count); }

    // Call this after each frame. Returns whether to take the next. One read can bring thousands
    // of frames, which cost many times their size, so the budget is not asked only at its end.
    bool onFrame(const Fields& frame) {
        if (needsCredit(frame.kind())) {
            arrived_ += {1, frame.frameSize()};
        }
        hasFinishedFrame_ |= frame.frameSize() > largestFrame;
        constexpr std::uint8_t framesPerReport = 128;
        if (++frameCount_ == framesPerReport) [[unlikely]] {
            isCutShort_ = !mayRead(report());
        }
        return !isCutShort_;
    }

    // Call this before each read. If it returns false, the owner hears from it later.
    bool mayReadOrWait() {
        if (const Responder::Standing standing = report(); !mayRead(standing) || isCutShort_)
            [[unlikely]] {
            pause(standing.held);
        } else if (scheduler_->takeTurn(*this, work_)) {
            work_ = 0;
        }
        return !isWaiting();
    }

    // The connection is ending.
    [[gnu::cold]] void stop() {
        scheduler_->remove(*this);
        report();
        scheduler_->giveWay(*this);
    }

private:
    using Verdict = PeerBudget::Verdict;

    bool mayRead(const Responder::Standing& standing) const noexcept {
        return standing.verdict == Verdict::Read ||
               (standing.verdict == Verdict::Finish && scheduler_->hasRightOfWay(*this));
    }

    [[gnu::noinline]] Responder::Standing report() {
        constexpr std::uint32_t workPerFrame = 256;
        work_ += workPerFrame * std::exchange(frameCount_, 0);
        Intake intake = frames_.intake();
        intake.arrived = std::exchange(arrived_, {});
        const Responder::Standing standing = outbox_.onRead(intake);
        // The buffers of many peers add up, so they shrink with the window.
        frames_.limitReads(standing.window / 4);
        // A peer may begin one frame as it ends another. It has had its turn once it is no deeper
        // in unfinished frames than before.
        if (std::exchange(hasFinishedFrame_, false) && scheduler_->hasRightOfWay(*this))
            [[unlikely]] {
            withoutProgress_ = {};
            if (intake.unfinished <= unfinishedBefore_ + EnvBudget::smallHolding) {
                scheduler_->giveWay(*this);
            }
        }
        return standing;
    }

    [[gnu::cold]] void pause(std::uint64_t held) {
        frames_.shrink();
        leastHeld_ = held;
        withoutProgress_ = {};
        scheduler_->pause(*this);
        if (!std::exchange(hasWarned_, true)) {
            outbox_.runtime().reporter.warn(
                Topic::Peers, {"peer ", outbox_.peer().toString(),
                               " is not read for now: ", outbox_.responder().whyFull()});
        }
    }

    void resume() override {
        isCutShort_ = false;
        owner_.resumeReading();
    }

    // Time is counted in retries, so that a process that was itself paused blames nobody.
    [[gnu::cold]] void retry(Duration waited) override {
        const Responder::Standing standing = report();
        if (standing.verdict == Verdict::Finish &&
            scheduler_->tryTakeRightOfWay(*this, standing.owesReply)) {
            unfinishedBefore_ = frames_.intake().unfinished;
        } else if (standing.verdict == Verdict::AtFault) {
            scheduler_->giveWay(*this);
        }
        if (mayRead(standing)) {
            withoutProgress_ = {};
            scheduler_->remove(*this);
            resume();
            return;
        }
        // A peer that only waits its turn is kept for as long as the env frees anything.
        const std::uint32_t falls = outbox_.responder().envBudget().held.falls();
        const bool hasEnvMoved = std::exchange(fallsSeen_, falls) != falls;
        if (standing.held < leastHeld_ || (hasEnvMoved && standing.verdict != Verdict::AtFault)) {
            withoutProgress_ = waited = {};
        }
        leastHeld_ = std::min(leastHeld_, standing.held);
        waitOn(waited, outbox_.runtime().config.sendTimeout, ", and none of it was freed for ",
               " (sendTimeout)");
    }

    // It runs out of time before those that wait for it do.
    [[gnu::cold]] void hurry(Duration waited) override {
        waitOn(waited, outbox_.runtime().config.sendTimeout / 2,
               ", and the peer finished no large frame in ", " (half of sendTimeout)");
    }

    [[gnu::cold]] void waitOn(Duration waited, Duration limit, const char* complaint,
                              const char* setting) {
        withoutProgress_ += waited;
        if (withoutProgress_ <= limit) {
            owner_.onStillPaused(nullptr);
            return;
        }
        const Cause cause{Errc::ConnectionLost,
                          join({outbox_.responder().whyFull(), complaint, limit, setting})};
        owner_.onStillPaused(&cause);
    }

    std::uint8_t frameCount_ = 0; // since the last report
    bool isCutShort_ = false;     // frames were left in the frame reader
    bool hasWarned_ = false;
    bool hasFinishedFrame_ = false; // a large one, since the last report
    std::uint32_t work_ = 0;        // since its last turn
    Load arrived_;                  // since the last report

    std::uint32_t fallsSeen_ = 0;        // of the env's total
    std::uint64_t leastHeld_ = 0;        // during this pause
    std::uint64_t unfinishedBefore_ = 0; // when it got the right of way
    Duration withoutProgress_{};

    Owner& owner_;
    const Ptr<ReadScheduler> scheduler_;
    FrameReader& frames_;
    Outbox& outbox_;
};

} // namespace missive::detail
