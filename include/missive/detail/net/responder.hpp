// Responder: what goes back to a peer for its messages. Answers, credit and debt, none of which
// needs credit itself; the wait of those whose answers the peer is not reading; and its budget.
//
// Threads: any. It shares the lock of its outbox's queue, so that an answer and its credit share a
// write. Promises are completed outside that lock.
// Ownership: its outbox.
#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <string>
#include <utility>

#include <missive/detail/net/ask_table.hpp>
#include <missive/detail/net/waiters.hpp>
#include <missive/detail/net/write_queue.hpp>
#include <missive/detail/wire/peer_budget.hpp>
#include <missive/detail/wire/receive_window.hpp>
#include <missive/detail/wire/stall_detector.hpp>

namespace missive::detail {

class Responder {
public:
    Responder(Counted& owner, WriteQueue& queue, Target& clock, const RpcEnvConfig& config,
              EnvBudget& budget)
        : queue_(queue), stall_(config), budget_(budget), owner_(owner), clock_(clock) {}

    // Returns false if it is too late.
    bool answer(ByteBuffer frame, WriteBy by = WriteBy::Worker,
                const CreditAccount* about = nullptr) noexcept {
        Locked guard(queue_.lock);
        if (!queue_->isSpeaking() || (about != nullptr && about->isClosed())) {
            return false;
        }
        // Below this no limit applies, so the env's total need not be looked at.
        const bool isMuch = queue_->answers().total() + frame.size() >= EnvBudget::narrowestWindow;
        if (isMuch && kindOf(frame.bytes()) == FrameKind::Reply &&
            !budget_.mayKeepReply(frame.size())) [[unlikely]] {
            return refuseReply(frame, guard);
        }
        queue_->pushAnswer(frame, about != nullptr ? about->channel : noChannel);
        if (isMuch) {
            countAnswers();
            if (stall_.onGrown(queue_->answers(), budget_.env())) {
                isStalled_ = true;
            }
        }
        queue_.unlockAndWrite(guard, by);
        return true;
    }

    // A flag, not a frame: pings from a peer that does not read must not pile up.
    void answerPing() noexcept {
        Locked guard(queue_.lock);
        owesPong_ = true;
        queue_.unlockAndWrite(guard);
    }

    // Whether answers pile up, so that the requests of some channels must wait.
    const Relaxed<bool>& isStalled() const noexcept { return isStalled_; }
    bool stalls(const CreditAccount& account) const noexcept {
        const Locked guard(queue_.lock);
        return isStalled_ && stall_.stalls(*queue_, account.channel);
    }

    // Returns false if this channel's requests need not wait. Otherwise the promise succeeds when
    // they no longer do, or the connection closes.
    bool addFlowWaiter(const CreditAccount& account, Promise& promise) {
        const Locked guard(queue_.lock);
        const bool waits = isStalled_ && stall_.stalls(*queue_, account.channel);
        if (waits) {
            waiters_.add(account.channel, promise);
        }
        return waits;
    }

    // See PeerBudget for these.

    struct Standing {
        PeerBudget::Verdict verdict;
        bool owesReply;
        std::uint64_t held;
        std::uint64_t window;
    };

    // `asks` are ours, and share the lock.
    Standing onRead(const Intake& intake, const AskTable& asks) noexcept {
        Standing standing{};
        changeWindow([&] {
            countAnswers();
            budget_.onRead(intake);
            standing = {budget_.judge(intake.missing, asks.awaitsReply()), asks.awaitsReply(),
                        budget_.held(), budget_.env().window()};
            return window_.resize(standing.window);
        });
        return standing;
    }
    void addRecord(std::uint64_t cost) noexcept {
        const Locked guard(queue_.lock);
        budget_.addRecord(cost);
    }
    void removeRecord(std::uint64_t cost) noexcept {
        const Locked guard(queue_.lock);
        budget_.removeRecord(cost);
    }
    [[gnu::cold]] std::string whyFull() const {
        const Locked guard(queue_.lock);
        return budget_.whyFull();
    }
    const EnvBudget& envBudget() const noexcept { return budget_.env(); }

    // See ReceiveWindow for these.

    // For our Hello. A peer that joins a full env must not start with a wide window.
    std::uint64_t offerWindow() noexcept { return offeredWindow_ = budget_.env().window(); }

    void returnCredit(CreditAccount& account, const Credit& done) noexcept {
        changeWindow([&] {
            budget_.onHandled(done.load);
            window_.resize(budget_.env().window());
            return window_.returnCredit(account, done, budget_.unhandled());
        });
    }
    void announceDebt(CreditAccount& account, const Load& debt) noexcept {
        changeWindow([&] { return window_.setDebt(account, debt); });
    }
    void expediteCredit(CreditAccount& account) noexcept {
        changeWindow([&] { return window_.expedite(account); });
    }
    void closeAccount(CreditAccount& account) {
        const Locked guard(queue_.lock);
        window_.close(account);
    }
    Load granted(const CreditAccount& account) const noexcept {
        const Locked guard(queue_.lock);
        return account.granted();
    }
    bool isClosed(const CreditAccount& account) const noexcept {
        const Locked guard(queue_.lock);
        return account.isClosed();
    }

    // The rest is called with the lock held. The caller completes the waiters that it is given.

    void open(const Hello& theirs) noexcept {
        window_.open(queue_->window(), theirs.features, offeredWindow_);
    }

    bool hasNews() const noexcept {
        return queue_->isSpeaking() && (window_.hasNews() || owesPong_);
    }
    [[gnu::noinline]] void putNews() noexcept {
        if (hasNews()) {
            window_.writeTo(queue_->ready());
            if (std::exchange(owesPong_, false)) {
                queue_->ready().put(FrameKind::Pong, {});
            }
        }
    }

    void setWriteBuffers(std::uint64_t size) noexcept { budget_.setWriteBuffers(size); }

    Waiters onWritten() noexcept {
        queue_->onWritten();
        countAnswers();
        if (!isStalled_ || !stall_.onShrunk(queue_->answers(), budget_.env())) [[likely]] {
            return {};
        }
        isStalled_ = stall_.stallsAny();
        return waiters_.takeIf([this](Waiters::Key channel) {
            return !stall_.stalls(*queue_, static_cast<ChannelId>(channel));
        });
    }

    Waiters close() noexcept {
        window_.end();
        budget_.onDeparted();
        isStalled_ = false;
        return std::exchange(waiters_, {});
    }

private:
    static constexpr Duration creditDelay = std::chrono::milliseconds(20);

    void countAnswers() noexcept {
        budget_.setAnswers(queue_->answers().total() + queue_->channels().costOfNotices());
    }

    [[gnu::cold]] bool refuseReply(const ByteBuffer& reply, Locked& guard) noexcept {
        const std::string why = budget_.whyFull(reply.size());
        guard.unlock();
        return answer(makeFrame(FrameKind::Failure, join({"the reply cannot be kept: ", why}),
                                load<std::uint64_t>(reply.data() + frameHeaderSize),
                                Errc::Overloaded, true));
    }

    template <std::invocable Change>
    void changeWindow(const Change& change) noexcept {
        using Due = ReceiveWindow::Due;
        Locked guard(queue_.lock);
        const Due due = change();
        if (due == Due::Now) {
            queue_.unlockAndWrite(guard);
        } else if (due == Due::Soon && !queue_.hasWriter() && !std::exchange(hasTimer_, true)) {
            guard.unlock();
            writeNewsLater();
        }
    }

    [[gnu::noinline]] void writeNewsLater() noexcept {
        delayFor(clock_, creditDelay)->whenSettled([this, alive = Ptr(&owner_)](Promise& /*due*/) {
            Locked guard(queue_.lock);
            hasTimer_ = false;
            if (hasNews()) {
                queue_.unlockAndWrite(guard);
            }
        });
    }

    WriteQueue& queue_;
    ReceiveWindow window_;
    StallDetector stall_;
    PeerBudget budget_;
    std::uint64_t offeredWindow_ = budget_.env().widestWindow(); // the reader's own
    bool owesPong_ = false;
    bool hasTimer_ = false;
    Waiters waiters_; // by the peer's channel
    Counted& owner_;
    Target& clock_;
    Relaxed<bool> isStalled_; // written under the lock; every message glances at it
};

} // namespace missive::detail
