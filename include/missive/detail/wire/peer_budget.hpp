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
    ~PeerBudget() { env_->replace(published_, 0); }

    const EnvBudget& env() const noexcept { return *env_; }

    // A message may be done with before the reader has reported it.
    std::uint64_t unhandled() const noexcept {
        return static_cast<std::uint64_t>(std::max<std::int64_t>(unhandled_, 0));
    }
    std::uint64_t held() const noexcept { return unhandled() + unfinished_ + answers_ + records_; }

    void onRead(const Intake& intake) noexcept {
        const std::uint64_t before = held();
        unhandled_ += static_cast<std::int64_t>(costOf(intake.arrived));
        unfinished_ = intake.unfinished;
        readBuffer_ = intake.bufferSize;
        advance_ -= std::min(advance_, held() - std::min(held(), before));
        advance_ = std::min(advance_, intake.missing + smallestAdvance);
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
        advance_ -= std::min(advance_, cost);
        publish();
    }
    void removeRecord(std::uint64_t cost) noexcept {
        records_ -= cost;
        publish();
    }

    void onDeparted() noexcept {
        hasDeparted_ = true;
        unfinished_ = answers_ = advance_ = readBuffer_ = writeBuffers_ = 0;
        publish();
    }

    // Waiting cannot free a half-read frame, nor a handler that waits for this peer's reply. So
    // when the env reads no others, these get an *advance*, which is counted before it is used.
    bool mayRead(std::uint64_t missing, bool owesReply) noexcept {
        // Two envs that owe each other replies must not both wait for the other to read first.
        const std::uint64_t excused = owesReply ? std::min(answers_, env_->peerBound()) : 0;
        if (held() < EnvBudget::smallHolding) {
            return true;
        }
        if (held() - excused >= env_->peerBound()) {
            advance_ = 0;
            publish();
            return false;
        }
        if (env_->mayRead() || advance_ > 0) {
            return true;
        }
        if ((owesReply || (missing > 0 && env_->mayFinishFrames())) &&
            env_->hasRoomFor(missing + smallestAdvance)) {
            advance_ = missing + smallestAdvance;
            publish();
        }
        return advance_ > 0;
    }

    // The Failure in its place would be no shorter than a short reply.
    bool mayKeepReply(std::uint64_t size) const noexcept {
        constexpr std::uint64_t shortReply = 256;
        return size <= shortReply || answers_ + size <= EnvBudget::smallHolding ||
               (held() + size <= env_->peerBound() && env_->hasRoomFor(size));
    }

    // Names the limit that leaves no room for so much more.
    [[gnu::cold]] std::string whyFull(std::uint64_t more = 0) const {
        return held() + more >= env_->peerBound() ? env_->onePeerIsFull() : env_->allPeersAreFull();
    }

private:
    static constexpr std::uint64_t smallestAdvance = 4096;
    static constexpr std::uint64_t departedCost = 2048; // its outbox, which its messages keep alive

    // A connected peer's part is rounded down, so that most messages leave the env's total, and its
    // cache line, alone.
    [[gnu::noinline]] void publish() noexcept {
        constexpr std::uint64_t grain = std::uint64_t{16} << 10U;
        std::uint64_t part = held() + advance_ + readBuffer_ + writeBuffers_;
        part = hasDeparted_ && part > 0 ? part + departedCost : part / grain * grain;
        if (part != published_) {
            env_->replace(std::exchange(published_, part), part);
        }
    }

    const Ptr<EnvBudget> env_;
    std::int64_t unhandled_ = 0; // what has arrived, until its credit is returned
    std::uint64_t unfinished_ = 0;
    std::uint64_t answers_ = 0;
    std::uint64_t records_ = 0;
    std::uint64_t advance_ = 0;
    std::uint64_t readBuffer_ = 0;
    std::uint64_t writeBuffers_ = 0;
    std::uint64_t published_ = 0;
    bool hasDeparted_ = false;
};

} // namespace missive::detail
