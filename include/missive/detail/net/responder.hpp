// Responder: what goes back to a peer for its messages. Answers, credit and debt, none of which
// needs credit itself; and the wait of those whose answers the peer is not reading.
//
// Threads: any. It shares the lock of its outbox's queue, so that an answer and its credit share a
// write. Promises are completed outside that lock.
// Ownership: its outbox.
#pragma once

#include <chrono>
#include <concepts>
#include <utility>

#include <missive/detail/net/waiters.hpp>
#include <missive/detail/net/write_queue.hpp>
#include <missive/detail/wire/receive_window.hpp>
#include <missive/detail/wire/stall_detector.hpp>

namespace missive::detail {

class Responder {
public:
    Responder(Counted& owner, WriteQueue& queue, Target& clock, const RpcEnvConfig& config)
        : queue_(queue), stall_(config), owner_(owner), clock_(clock) {}

    // Returns false if it is too late.
    bool answer(ByteBuffer frame, WriteBy by = WriteBy::Worker,
                const CreditAccount* about = nullptr) noexcept {
        Locked guard(queue_.lock);
        if (!queue_->isSpeaking() || (about != nullptr && about->isClosed())) {
            return false;
        }
        queue_->pushAnswer(frame, about != nullptr ? about->channel : noChannel);
        if (stall_.onGrown(*queue_)) [[unlikely]] {
            isStalled_ = true;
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
    bool isSwamped() const noexcept {
        if (!isStalled_) {
            return false;
        }
        const Locked guard(queue_.lock);
        return stall_.isSwamped(*queue_);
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

    // See ReceiveWindow for these.

    void returnCredit(CreditAccount& account, const Credit& done) noexcept {
        changeWindow([&] { return window_.returnCredit(account, done); });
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

    void open(const Hello& theirs) noexcept { window_.open(queue_->window(), theirs.features); }

    bool hasNews() const noexcept {
        return queue_->isSpeaking() && (window_.hasNews() || owesPong_);
    }
    void putNews() noexcept {
        if (hasNews()) {
            window_.writeTo(queue_->ready());
            if (std::exchange(owesPong_, false)) {
                queue_->ready().put(FrameKind::Pong, {});
            }
        }
    }

    Waiters onWritten() noexcept {
        if (!isStalled_ || !stall_.onShrunk(*queue_)) [[likely]] {
            return {};
        }
        isStalled_ = stall_.stallsAny();
        return waiters_.takeIf([this](Waiters::Key channel) {
            return !stall_.stalls(*queue_, static_cast<ChannelId>(channel));
        });
    }

    Waiters close() noexcept {
        window_ = {};
        isStalled_ = false;
        return std::exchange(waiters_, {});
    }

private:
    static constexpr Duration creditDelay = std::chrono::milliseconds(20);

    template <std::invocable Change>
    void changeWindow(const Change& change) noexcept {
        using Due = ReceiveWindow::Due;
        Locked guard(queue_.lock);
        const Due due = queue_->isClosed() ? Due::Never : change();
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
    bool owesPong_ = false;
    bool hasTimer_ = false;
    Waiters waiters_; // by the peer's channel
    Counted& owner_;
    Target& clock_;
    Relaxed<bool> isStalled_; // written under the lock; every message glances at it
};

} // namespace missive::detail
