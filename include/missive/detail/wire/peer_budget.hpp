// PeerBudget: how much one peer makes its env hold, whether it may be read, and whether a reply to
// it may be kept. It goes on counting what a peer has left behind.
//
// Threads: one at a time. Ownership: the peer's outbox.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include <missive/detail/wire/env_budget.hpp>
#include <missive/detail/wire/frame_reader.hpp>

namespace missive::detail {

class PeerBudget {
public:
    explicit PeerBudget(EnvBudget& env) noexcept : env_(&env) {}
    PeerBudget(const PeerBudget&) = delete;
    PeerBudget& operator=(const PeerBudget&) = delete;
    ~PeerBudget() { env_->held.replace(published_, 0); }

    const EnvBudget& env() const noexcept { return *env_; }

    // A message may be done with before the reader has reported it.
    std::uint64_t unhandled() const noexcept {
        return static_cast<std::uint64_t>(std::max<std::int64_t>(unhandled_, 0));
    }
    std::uint64_t held() const noexcept { return unhandled() + unfinished_ + answers_ + records_; }

    void onRead(const Intake& intake) noexcept {
        unhandled_ += static_cast<std::int64_t>(costOf(intake.arrived));
        unfinished_ = intake.unfinished;
        readBuffer_ = intake.bufferSize;
        oldRecords_ = env_->mayRead() ? records_ : std::min(oldRecords_, records_);
        publish();
    }
    void onHandled(const Load& done) noexcept {
        unhandled_ -= static_cast<std::int64_t>(costOf(done));
        publish();
    }

    // The bytes that wait to be written on the peer's account.
    void setAnswers(std::uint64_t bytes) noexcept {
        answers_ = bytes;
        publish();
    }
    // Buffers count only for the env, since not reading their peer would not free them.
    void setWriteBuffers(std::uint64_t size) noexcept {
        writeBuffers_ = hasDeparted_ ? 0 : size;
        publish();
    }

    // Anything else that is kept for the peer, such as a channel.
    void addRecord(std::uint64_t cost) noexcept {
        records_ += cost;
        publish();
    }
    void removeRecord(std::uint64_t cost) noexcept {
        records_ -= cost;
        publish();
    }

    void onDeparted() noexcept {
        hasDeparted_ = true;
        unfinished_ = answers_ = readBuffer_ = writeBuffers_ = 0;
        publish();
    }

    enum class Verdict : std::uint8_t {
        Read,
        Finish, // read it only while it has the right of way; see ReadScheduler
        Wait,   // for the env to have room
        AtFault // it must free some of what it holds itself
    };

    // `missing` is the rest of the frames that it has begun.
    Verdict judge(std::uint64_t missing, bool owesReply) const noexcept {
        // Only reading its replies ends the handlers that wait for them. And two envs that owe each
        // other replies must not both wait for the other to read first.
        const std::uint64_t excused =
            owesReply ? std::min(answers_ + unfinished_, env_->peerBound()) : 0;
        if (held() - excused >= env_->peerBound()) {
            return Verdict::AtFault;
        }
        // Its channels do not make an idle peer a large one, since it could not even close them.
        if (held() - std::min(oldRecords_, records_) < EnvBudget::smallHolding || env_->mayRead()) {
            return Verdict::Read;
        }
        const bool hasRoom = owesReply ? !env_->isExhausted() : env_->mayFinishFrames();
        if (hasRoom && (missing > 0 || owesReply)) {
            return missing > 0 ? Verdict::Finish : Verdict::Read;
        }
        return answers_ >= EnvBudget::smallHolding ? Verdict::AtFault : Verdict::Wait;
    }

    // The Failure in its place would be no shorter than a short reply.
    bool mayKeepReply(std::uint64_t size) const noexcept {
        constexpr std::uint64_t shortReply = 256;
        return size <= shortReply || answers_ + size <= EnvBudget::smallHolding ||
               (held() + size <= env_->peerBound() && env_->hasRoomForReply(size));
    }

    // Names the limit that leaves no room for so much more.
    [[gnu::cold]] std::string whyFull(std::uint64_t more = 0) const {
        return held() + more >= env_->peerBound() ? env_->onePeerIsFull() : env_->allPeersAreFull();
    }

private:
    static constexpr std::uint64_t departedCost = 2048; // its outbox, which its messages keep alive

    // A connected peer's part is rounded down, so that most messages leave the env's total, and its
    // cache line, alone.
    [[gnu::noinline]] void publish() noexcept {
        constexpr std::uint64_t grain = std::uint64_t{16} << 10U;
        std::uint64_t part = held() + readBuffer_ + writeBuffers_;
        part = hasDeparted_ && part > 0 ? part + departedCost : part / grain * grain;
        if (part != published_) {
            env_->held.replace(std::exchange(published_, part), part);
        }
    }

    const Ptr<EnvBudget> env_;
    std::int64_t unhandled_ = 0; // what has arrived, until its credit is returned
    std::uint64_t unfinished_ = 0;
    std::uint64_t answers_ = 0;
    std::uint64_t records_ = 0;
    std::uint64_t oldRecords_ = 0; // those from before the env was full
    std::uint64_t readBuffer_ = 0;
    std::uint64_t writeBuffers_ = 0;
    std::uint64_t published_ = 0;
    bool hasDeparted_ = false;
};

} // namespace missive::detail
