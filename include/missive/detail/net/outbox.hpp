// Outbox: the messages on their way to one peer, and the promises that wait for them or for room.
// It lives from before the handshake until the connection has ended.
//
// Threads: any; the queue's lock guards it. Promises are completed outside that lock.
// Ownership: its connection, and the refs and channels that use it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <missive/detail/net/outgoing.hpp>
#include <missive/detail/net/responder.hpp>
#include <missive/detail/runtime/local_endpoint.hpp>

namespace missive::detail {

class Outbox final : public Counted {
public:
    // While `isPeerDown`, until open(), no sender waits: a message beyond the window is refused.
    [[gnu::cold]] Outbox(Target& clock, WriteQueue::Drain& drain, EnvBudget& budget,
                         std::optional<RpcAddress> dialled, bool isPeerDown)
        : runtime_(runtimeOf(clock)), queue_(drain, capacityOf(runtime_.config)),
          isPeerDown_(isPeerDown), peersLimit_(runtime_.config.maxMessageBytes),
          responder_(*this, queue_, clock, runtime_.config, budget), clock_(&clock),
          dialled_(std::move(dialled)) {}

    Runtime& runtime() const noexcept { return runtime_; }
    Target& clock() const noexcept { return *clock_; }
    const std::optional<RpcAddress>& dialled() const noexcept { return dialled_; }
    WriteQueue& queue() noexcept { return queue_; }
    Responder& responder() noexcept { return responder_; }

    // Empty until the handshake is over.
    [[gnu::noinline]] Peer peer() const {
        const Locked guard(queue_.lock, !isInherited());
        return Retrying<Peer>(peer_);
    }

    // Where its contents went, if the peer turned out to have an outbox already.
    Ptr<Outbox> successor() const {
        const Locked guard(queue_.lock);
        return successor_;
    }

    // To any endpoint, if there is no name.
    [[gnu::cold]] bool hasUnwrittenSends(std::string_view name = {}) const {
        const Locked guard(queue_.lock);
        return name.empty() ? queue_->hasQueuedSends()
                            : queue_->channels().queuedFor(name).sends > 0;
    }

    // What a peer's watches can pile up here: a channel for each watcher, and its notices.
    std::size_t countHeldFor(std::string_view watcher) const noexcept {
        const Locked guard(queue_.lock);
        const Credit queued = queue_->channels().queuedFor(watcher);
        return queue_->channels().all().size() + queued.load.messages - queued.sends;
    }

    // Sending. A channel stays valid until it is detached or the outbox is closed, and each of
    // these looks at it only if it is not.

    OutChannel* attach(const std::string& name) {
        const Locked guard(queue_.lock);
        return queue_->isClosed() ? nullptr : &queue_->attach(name);
    }
    void detach(OutChannel* channel) noexcept {
        if (const Locked guard(queue_.lock); !queue_->isClosed()) {
            queue_->detach(*channel);
        }
    }

    struct Accepted {
        // Bit-fields, so that it is returned in a register rather than pieced together in memory.
        enum Outcome : std::uint8_t {
            Yes,
            Closed,
            TooLarge,
            BacklogFull,
            PeerDown
        } outcome : 3 = Yes;
        bool isFull : 1 = false;
        bool needsWriter : 1 = false;
    };

    // Takes from `mail` only what it accepts.
    Accepted submit(OutChannel* channel, Outgoing& mail) {
        const Locked guard(queue_.lock);
        if (queue_->isClosed()) [[unlikely]] {
            return {Accepted::Closed};
        }
        if (mail.payloadSize > peersLimit_) [[unlikely]] {
            return {Accepted::TooLarge};
        }
        const bool isSend = !mail.ask.promise && mail.type != nullptr;
        // Asks get a second window, so that one can find out whether the peer is back.
        if (isPeerDown_ && mail.type != nullptr && queue_->fill(*channel) >= (isSend ? 1 : 2))
            [[unlikely]] {
            return {Accepted::PeerDown};
        }
        if (channel->queued.load.reaches(hardLimitOf(runtime_.config))) [[unlikely]] {
            return {Accepted::BacklogFull, true};
        }
        std::uint64_t askId = 0;
        if (isSend) {
            channel->noteSendType(*mail.type);
        } else if (mail.ask.promise) {
            askId = asks_.add(std::move(mail.ask));
            store(mail.frame.data() + askIdOffset, askId);
        } else {
            queue_->countNotice(*channel);
        }
        const bool isReady = queue_->push(*channel, mail.frame, askId);
        const bool isFull = queue_->isFull(*channel) && !isPeerDown_;
        if (isReady && mail.mayLinger) {
            return {Accepted::Yes, isFull, queue_.claimWriterUnlessCorked(isFull)};
        }
        return {Accepted::Yes, isFull, (isReady || queue_->hasTurns()) && queue_.claimWriter()};
    }

    [[gnu::cold]] Cause refusal(const Accepted& accepted, const Outgoing& mail) const {
        const Locked guard(queue_.lock);
        if (accepted.outcome == Accepted::TooLarge) {
            return tooLarge("the message", mail.payloadSize, "receiver's", peersLimit_);
        }
        return accepted.outcome == Accepted::BacklogFull
                   ? backlogIsFull(runtime_.config)
                   : Cause{Errc::Unreachable,
                           "its env is down, and mailboxCapacity or mailboxBytes "
                           "is queued for it already"};
    }

    struct ChannelStatus {
        double fill = 0; // 1 is full
        std::uint64_t confirmed = 0;
        bool isWaiting = false;
    };

    // Nothing if the outbox is closed. While the fill is above 7/8, `roomWaiter` is kept, and
    // succeeds when that has ended.
    std::optional<ChannelStatus> status(const OutChannel* channel, Promise* roomWaiter = nullptr) {
        const Locked guard(queue_.lock);
        if (queue_->isClosed()) {
            return std::nullopt;
        }
        const bool waits = roomWaiter != nullptr && !isPeerDown_ && !queue_->hasDrained(*channel);
        if (waits) {
            roomWaiters_.add(keyOf(channel), *roomWaiter);
        }
        return ChannelStatus{isPeerDown_ ? 0 : queue_->fill(*channel), channel->confirmed, waits};
    }
    [[gnu::cold]] void releaseSenders() {
        Locked guard(queue_.lock);
        const Waiters woken = std::exchange(roomWaiters_, {});
        guard.unlock();
        woken.succeedAll();
    }

    struct Withdrawn {
        bool mayHaveRun;
        bool needsWriter = false;
        Waiters woken{};
    };

    // Nothing if the outbox does not hold the ask or the watch.
    [[gnu::cold]] std::optional<Withdrawn> withdraw(const Promise& promise, bool recall) noexcept {
        const Locked guard(queue_.lock);
        if (asks_.find(promise.ticket) != &promise) {
            return std::nullopt;
        }
        asks_.take(promise.ticket);
        const bool isWatch = promise.purpose() == Purpose::Stop;
        if (OutChannel* const channel =
                recall || isWatch ? queue_->recall(promise.ticket) : nullptr) {
            return Withdrawn{false, queue_->hasTurns() && queue_.claimWriter(),
                             takeRoomWaiters(*channel)};
        }
        if (!isWatch || !queue_->isSpeaking()) {
            return Withdrawn{true};
        }
        queue_->ready().put(FrameKind::Unwatch, {}, promise.ticket);
        return Withdrawn{true, queue_.claimWriter()};
    }

    // What the peer has answered.

    PendingAsk takeAsk(std::uint64_t id) {
        const Locked guard(queue_.lock);
        if (queue_->isUnsent(id) && asks_.find(id) != nullptr) {
            violate("it answered an ask that was not sent yet");
        }
        return asks_.take(id);
    }

    void onCredit(ChannelId id, const Credit& credit) {
        Locked guard(queue_.lock);
        afterRelief(guard, queue_->onCredit(id, credit));
    }

    // The channel may have been closed while the frame was on its way.
    void onDebt(ChannelId id, const Load& debt) {
        Locked guard(queue_.lock);
        if (OutChannel* const channel = queue_->channels().find(id)) {
            channel->setDebt(debt);
            afterRelief(guard, *channel);
        }
    }

    void onWindow(std::uint64_t size) {
        Locked guard(queue_.lock);
        queue_->resizeConnectionWindow(size);
        if (queue_->hasTurns()) {
            queue_.unlockAndWrite(guard);
        }
    }

    [[gnu::cold]] void onReject(ChannelId id, std::uint64_t wireId, const Cause& cause) {
        Locked guard(queue_.lock);
        const OutChannel* const channel = queue_->channels().find(id);
        if (channel == nullptr || channel->inFlight.sends == 0) {
            violate("it rejected what was not sent");
        }
        const std::string_view message = channel->nameOfSend(wireId);
        const Retrying<std::string> name = channel->name;
        guard.unlock();
        reportDeadLetters(runtime_, urlOf(address(), name), message, cause);
    }

    // For the connection.

    [[gnu::cold]] void open(const Hello& theirs) {
        Locked guard(queue_.lock);
        peer_ = theirs.peer;
        peersLimit_ = theirs.maxMessageBytes;
        isPeerDown_ = false;
        queue_->open(theirs.window, theirs.connectionWindow);
        responder_.open(theirs);
        queue_.unlockAndWrite(guard);
    }

    Responder::Standing onRead(const Intake& intake) noexcept {
        return responder_.onRead(intake, asks_);
    }

    [[gnu::cold]] void drain() {
        Locked guard(queue_.lock);
        queue_->drain();
        queue_.unlockAndWrite(guard);
    }

    // Nothing of ours has been sent yet. Senders find the outbox closed only once all of it has
    // moved, so their order holds. Call close() next.
    [[gnu::cold]] void mergeInto(Outbox& other) {
        Locked guard(queue_.lock);
        Locked otherGuard(other.queue_.lock);
        // An ask that nobody waits for is still delivered.
        queue_->moveInto(*other.queue_, [&](std::uint64_t id) {
            PendingAsk ask = asks_.take(id);
            return ask.promise ? other.asks_.add(std::move(ask)) : AskTable::unusedId;
        });
        successor_ = Ptr(&other);
        guard.unlock();
        if (other.queue_->hasTurns()) {
            other.queue_.unlockAndWrite(otherGuard);
        }
    }

    // Fails whatever is left. With `saysGoodbye`, what is ready is still written, and a Goodbye
    // that gives the cause. Returns whether there is a writer, which will be told Closed.
    [[gnu::cold]] bool close(const Cause& cause, bool saysGoodbye) {
        Locked guard(queue_.lock);
        if (!saysGoodbye) {
            queue_->ready() = {};
        } else if (queue_->isSpeaking()) {
            responder_.putNews();
            queue_->ready().put(FrameKind::Goodbye, cause.text);
        }
        const SendQueue unsent = queue_->close();
        const AskTable asks = std::exchange(asks_, {});
        const Waiters senders = std::exchange(roomWaiters_, {});
        const Waiters receivers = responder_.close();
        const bool hasWriter = queue_.hasWriter() || queue_->ready().needsWriting();
        // With no writer the role is taken for good, since the connection may now go.
        const bool startsWriter = queue_.claimWriter() && hasWriter;
        guard.unlock();
        if (startsWriter) {
            queue_.startWriter(WriteBy::Worker);
        }

        // Messages that were set aside go first, so that the news of the loss follows them.
        receivers.succeedAll();
        for (const auto& [name, channel] : unsent.channels().all()) {
            reportLostSends(runtime_, address(), channel, cause);
        }
        senders.succeedAll();
        asks.failAll(cause, unsent);
        return hasWriter;
    }

private:
    static Waiters::Key keyOf(const OutChannel* channel) noexcept {
        return reinterpret_cast<Waiters::Key>(channel);
    }

    [[gnu::noinline]] Waiters takeRoomWaiters(const OutChannel& channel) noexcept {
        return queue_->hasDrained(channel) ? roomWaiters_.take(keyOf(&channel)) : Waiters();
    }

    // The channel's load may have fallen.
    void afterRelief(Locked& guard, OutChannel& channel) {
        const Waiters woken = takeRoomWaiters(channel);
        queue_->reclaimIfIdle(channel);
        queue_->hasTurns() ? queue_.unlockAndWrite(guard) : guard.unlock();
        woken.succeedAll();
    }

    // For the reader, which alone writes peer_.
    const std::optional<RpcAddress>& address() const noexcept {
        return dialled_ ? dialled_ : peer_.address;
    }

    Runtime& runtime_; // clock_ keeps it alive
    WriteQueue queue_;
    bool isPeerDown_;
    std::size_t peersLimit_; // its maxMessageBytes; our own until open()
    AskTable asks_;
    Waiters roomWaiters_; // by channel
    Responder responder_;
    Retrying<Peer> peer_;
    Ptr<Outbox> successor_;
    const Ptr<Target> clock_;
    const std::optional<RpcAddress> dialled_;
};

} // namespace missive::detail
