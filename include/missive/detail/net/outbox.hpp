// Outbox: everything on its way to one peer, from before the handshake until the connection ends.
// It knows no socket and no clock: frames come in, and batches of bytes go out.
//
// Whoever adds to an outbox that has no writer becomes its writer, and must call startWriter().
// The role lasts until endBatch() finds nothing left, so all that gathers meanwhile shares a write.
//
// Threads: any; one lock guards it. Messages are encoded, and promises settled, outside that lock.
// This file takes messages in; outbox_writer.hpp hands them out, outbox_end.hpp ends it all.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/ask_table.hpp>
#include <missive/detail/wire/channel.hpp>
#include <missive/detail/wire/channel_index.hpp>
#include <missive/detail/wire/hello.hpp>

namespace missive::detail {

// The receiving end of one of the peer's channels.
struct Account final : Counted {
    ChannelId channel = 0;
    Tally received; // the reader's; the outbox guards the rest
    Tally owed;     // done with, but not yet credited
    Tally granted;
    bool isClosed = false;
};

class Outbox : public Counted {
public:
    // A frame for a channel, and who waits for its answer.
    struct Mail {
        // Not an aggregate: g++ would clear all of it with `rep stos`, which costs a send 5%.
        Mail() noexcept {} // NOLINT(modernize-use-equals-default)
        explicit Mail(ByteBuffer whole) noexcept : frame(std::move(whole)) {}

        ByteBuffer frame;
        std::size_t payloadSize = 0;
        const MessageType* type = nullptr;
        PendingAsk ask{};
        bool mayLinger = false; // a send from a plain thread
    };

    struct Accepted {
        // Bit-fields, so that it is returned in a register rather than pieced together in memory.
        enum Outcome : std::uint8_t { Yes, Closed, TooLarge, Overdrawn } outcome : 2 = Yes;
        bool isFull : 1 = false;
        bool needsWriter : 1 = false;
    };

    Runtime& runtime() const noexcept { return *runtime_; }
    const Relaxed<bool>& isStalled() const noexcept { return isStalled_; }

    // Empty until the handshake is over.
    Peer peer() const {
        const Locked guard(lock_, !isInherited());
        return Retrying<Peer>(hello_.peer);
    }

    // To any endpoint, if there is no name.
    bool hasUnwrittenSends(std::string_view name = {}) const {
        const Locked guard(lock_);
        const auto [first, last] = name.empty() ? std::pair(channels_.begin(), channels_.end())
                                                : channels_.equal_range(name);
        return std::any_of(first, last,
                           [](const auto& named) { return named.second.queued.sends > 0; });
    }

    // What a peer's watches can pile up here: a channel for each watcher, and its notices.
    std::size_t heldFor(const std::string& watcher) const noexcept {
        const Locked guard(lock_);
        const auto found = channels_.find(watcher);
        const Tally queued = found != channels_.end() ? found->second.queued : Tally();
        return channels_.size() + queued.load.messages - queued.sends;
    }

    // Where its contents went, if the peer turned out to have an outbox already.
    Ptr<Outbox> successor() const {
        const Locked guard(lock_);
        return successor_;
    }

    enum class WriteBy : std::uint8_t {
        Worker,
        Anyone, // the calling thread, if it is no worker
        Sender, // the same, for a plain thread's send, unless that is one of a burst
    };
    virtual void startWriter(WriteBy by) noexcept = 0;

    // Sending. A channel stays valid until it is detached or the outbox is closed, and each of
    // these looks at it only if it is not.

    Channel* attach(const std::string& name) {
        const Locked guard(lock_);
        if (isClosed()) {
            return nullptr;
        }
        Channel& channel = channelNamed(name);
        ++channel.refs;
        return &channel;
    }

    void detach(Channel* channel) noexcept {
        const Locked guard(lock_);
        if (!isClosed()) {
            --channel->refs;
            reclaimIfIdle(*channel);
        }
    }

    // Takes from `mail` only what it accepts.
    Accepted submit(Channel* channel, Mail& mail) {
        const Locked guard(lock_);
        if (isClosed()) [[unlikely]] {
            return {Accepted::Closed};
        }
        if (mail.type != nullptr && mail.payloadSize > hello_.maxMessageBytes) [[unlikely]] {
            return {Accepted::TooLarge};
        }
        if (channel->queued.load.reaches(hardLimitOf(runtime_->config))) [[unlikely]] {
            return {Accepted::Overdrawn, true};
        }
        std::uint64_t askId = 0;
        if (mail.ask.promise) {
            askId = asks_.add(std::move(mail.ask));
            store(mail.frame.data() + askIdOffset, askId);
        } else if (mail.type != nullptr) {
            channel->noteSendType(*mail.type);
        }
        bool isWritable = state_ == State::Open && channel->backlog.empty() &&
                          !channel->inFlight.load.reaches(hello_.window) &&
                          mail.frame.size() <= largestFrame && ready_.size() < batchSize;
        if (isWritable) [[likely]] {
            book(*channel, mail.frame.data(), mail.frame.size());
            emit([&] { ready_.append(mail.frame.bytes()); });
        } else {
            holdBack(*channel, mail.frame, askId);
            isWritable = lineUp(*channel);
        }
        const bool isFull = channel->isFull(hello_.window);
        const bool lingers = isCorked_ && mail.mayLinger && channel->backlog.empty();
        if (lingers && !isFull && ready_.size() < corkSize) {
            return {};
        }
        const bool needsWriter = isWritable && claimWriter();
        isCorked_ = lingers;
        return {Accepted::Yes, isFull, needsWriter};
    }

    Cause refusal(const Accepted& accepted, const Mail& mail) const {
        const Locked guard(lock_);
        return accepted.outcome == Accepted::TooLarge
                   ? tooLarge("the message", mail.payloadSize, "receiver's", hello_.maxMessageBytes)
                   : overdrawn(runtime_->config);
    }

    // Calls `use(channel, window)` under the lock. Returns false if the outbox is closed.
    template <class Use>
    bool inspect(Channel* channel, const Use& use) {
        const Locked guard(lock_);
        if (!isClosed()) {
            use(*channel, hello_.window);
        }
        return !isClosed();
    }

    struct Withdrawn {
        bool mayHaveRun;
        bool needsWriter = false;
        PromiseSet woken{};
    };

    // Nothing if the outbox does not hold the promise.
    std::optional<Withdrawn> withdraw(const Promise& promise, bool recall) noexcept {
        const Locked guard(lock_);
        const PendingAsk* const pending = isClosed() ? nullptr : asks_.find(promise.ticket);
        if (pending == nullptr || pending->promise.get() != &promise) {
            return std::nullopt;
        }
        const PendingAsk ask = asks_.take(promise.ticket);
        const bool isWatch = promise.purpose() == Purpose::Stop;
        if (ask.unsentIn != nullptr && (recall || isWatch)) {
            ask.unsentIn->queued.load -= {1, ask.parcel->frames.size()};
            ask.unsentIn->backlog.erase(ask.parcel);
            return Withdrawn{false, state_ == State::Draining && claimWriter(),
                             ask.unsentIn->takeWaitersIfRoom(hello_.window)};
        }
        if (!isWatch || !isSpeaking()) {
            return Withdrawn{true};
        }
        emitFrame(FrameKind::Unwatch, {}, promise.ticket);
        return Withdrawn{true, claimWriter()};
    }

    // Answering. These frames need no credit. answer() returns false if it is too late.

    bool answer(ByteBuffer frame, WriteBy by = WriteBy::Worker,
                const Account* about = nullptr) noexcept {
        Locked guard(lock_);
        if (!isSpeaking() || (about != nullptr && about->isClosed)) {
            return false;
        }
        if (frame.size() <= largestFrame) [[likely]] {
            emit([&] { ready_.append(frame.bytes()); });
        } else {
            replies_.enqueue(frame, 0);
            lineUp(replies_);
        }
        if (unwritten() >= stallSize()) [[unlikely]] {
            isStalled_ = true;
        }
        unlockAndWrite(guard, by);
        return true;
    }

    bool whenFlowing(Action resume) {
        const Locked guard(lock_);
        if (isStalled_) {
            onFlowing_.push_back(std::move(resume));
        }
        return isStalled_;
    }

    // Credit waits to share a write, unless the peer may be running out.
    void settle(Account& account, const Tally& done) noexcept {
        Locked guard(lock_);
        if (account.isClosed || isClosed()) {
            return;
        }
        owe(account, done);
        if (owedInAll_.reaches({hello_.window.messages / 4, hello_.window.bytes / 4})) {
            unlockAndWrite(guard, WriteBy::Worker);
        } else if (!hasWriter_ && !std::exchange(isCreditDue_, true)) {
            guard.unlock();
            creditLater();
        }
    }

    Load granted(const Account& account) const noexcept {
        const Locked guard(lock_);
        return account.granted.load;
    }
    bool isConfirmed(const Account& account) const noexcept {
        const Locked guard(lock_);
        return account.isClosed;
    }

    // The peer is leaving: confirm what is still in a mailbox too.
    void closeAccount(Account& account) {
        const Locked guard(lock_);
        Tally rest = account.received;
        rest -= account.granted;
        rest -= account.owed;
        owe(account, rest);
        account.isClosed = true;
    }

    // What the peer has answered. See outbox_end.hpp.

    PendingAsk takeAsk(std::uint64_t id) {
        const Locked guard(lock_);
        const PendingAsk* const ask = asks_.find(id);
        if (ask != nullptr && ask->unsentIn != nullptr) {
            violate("it answered an ask that was not sent yet");
        }
        return asks_.take(id);
    }
    void releaseSenders();
    void onCredit(ChannelId id, const Tally& credit);
    void onReject(ChannelId id, std::uint64_t wireId, const Cause& cause);

protected:
    Outbox(Runtime& runtime, std::optional<RpcAddress> dialled)
        : runtime_(&runtime), dialled_(std::move(dialled)), hello_(Hello::of(runtime, {})) {
        hello_.peer = Peer();
    }

    // Call sendCredit() in a little while.
    virtual void creditLater() noexcept = 0;

    // Bytes were lost for lack of memory: call close() soon. The lock is held.
    virtual void closeLater() noexcept = 0;

    // outbox_writer.hpp
    struct Batch {
        ByteBuffer frames;
        Bytes chunk; // follows the frames
        std::shared_ptr<const ByteBuffer> chunkOwner;
    };
    enum class AfterBatch : std::uint8_t { More, Idle, Closed };
    const Batch& takeBatch();
    AfterBatch endBatch();
    void sendCredit() noexcept;
    void sendPong() noexcept;
    void cork() noexcept;
    void uncork(bool staysCorked) noexcept;
    void trimBuffers() noexcept;
    bool isSwamped() const noexcept;

    // outbox_end.hpp
    void open(const Hello& theirs);
    void drain();
    void mergeInto(Outbox& other);
    bool close(const Cause& cause, bool saysGoodbye);

    const std::optional<RpcAddress>& dialled() const noexcept { return dialled_; }

private:
    enum class State : std::uint8_t {
        Connecting,
        Open,
        Draining, // say goodbye once the backlog is written
        Silent,   // said goodbye; the peer's last credit is still to come
        Closed,
    };

    // How much may be committed to the socket ahead of a message for another endpoint.
    static constexpr std::size_t batchSize = std::size_t{256} << 10U;

    static constexpr std::size_t corkSize = std::size_t{60} << 10U;

    // The rest is called with the lock held.

    bool isClosed() const noexcept { return state_ == State::Closed; }
    bool isSpeaking() const noexcept { return state_ < State::Silent; }
    std::size_t unwritten() const noexcept { return ready_.size() + replies_.queued.load.bytes; }
    std::size_t stallSize() const noexcept {
        return std::max(runtime_->config.mailboxBytes, 4 * batchSize);
    }

    // The writer holds a reference.
    bool claimWriter() noexcept {
        isCorked_ = false;
        if (hasWriter_) {
            return false;
        }
        retain();
        return hasWriter_ = true;
    }
    void unlockAndWrite(Locked& guard, WriteBy by) noexcept {
        const bool isWriter = claimWriter();
        guard.unlock();
        if (isWriter) {
            startWriter(by);
        }
    }

    // Everything is added to `ready_` through this. If it cannot grow, the bytes are lost as they
    // would be on a broken link: the books stay right, nothing more is written, and close() reports
    // what was unconfirmed.
    template <std::invocable Append>
    [[gnu::always_inline]] void emit(const Append& append) noexcept {
        if (ranOutOfMemory(append) && !std::exchange(hasLostBytes_, true)) [[unlikely]] {
            closeLater();
        }
    }
    template <class... Fields>
    void emitFrame(FrameKind kind, std::string_view tail, Fields... fields) noexcept {
        emit([&] { putFrame(ready_, kind, tail, fields...); });
    }

    Channel& channelNamed(const std::string& name) {
        Channel& channel = *retrying([&] { return &channels_[name]; });
        channel.name = name;
        return channel;
    }

    // A few are kept, since a ref that comes in every message would otherwise reopen its own.
    void reclaimIfIdle(Channel& channel) {
        constexpr std::size_t keptChannels = 64;
        if (channels_.size() > keptChannels && channel.isIdle() && !channel.isInLine) {
            if (opened_.remove(channel.id) && isSpeaking()) {
                emitFrame(FrameKind::Close, {}, channel.id);
            }
            channels_.erase(channels_.find(channel.name));
        }
    }

    // Spends credit on a frame that is about to be written.
    void book(Channel& channel, std::byte* frame, std::size_t size) {
        if (channel.id == replyChannel) [[unlikely]] {
            do {
                channel.id = ++lastChannelId_;
            } while (channel.id == replyChannel || !opened_.add(channel.id, &channel));
            emitFrame(FrameKind::Open, channel.name, channel.id);
        }
        store(frame + channelOffset, channel.id);
        channel.inFlight += Tally::of(kindOf({frame, size}), size);
    }

    void holdBack(Channel& channel, ByteBuffer& frame, std::uint64_t askId) {
        const auto parcel = channel.enqueue(frame, askId);
        if (PendingAsk* const ask = asks_.find(askId)) {
            ask->unsentIn = &channel;
            ask->parcel = parcel;
        }
    }

    // Returns whether the channel has something that may be written.
    bool lineUp(Channel& channel) {
        const bool mayWrite = state_ != State::Connecting && channel.mayWrite(hello_.window);
        if (mayWrite && !std::exchange(channel.isInLine, true)) {
            line_.push_back(&channel);
        }
        return mayWrite;
    }

    void owe(Account& account, const Tally& done) {
        if (account.owed.load.messages == 0 && done.load.messages > 0) {
            owed_.emplace_back(&account);
        }
        account.owed += done;
        owedInAll_ += done.load;
    }

    void putCredit();
    void writeBacklog(Channel& channel, std::size_t until);
    void writeChunk(Channel& channel);
    void commit(Channel& channel, Parcel& parcel, std::size_t size);
    bool hasBacklog() const noexcept;
    std::string uriOf(const Channel& channel) const;

    Ptr<Runtime> runtime_;
    const std::optional<RpcAddress> dialled_;
    Relaxed<bool> isStalled_; // written under the lock

    mutable SpinLock lock_;
    State state_ = State::Connecting;
    bool hasWriter_ = false;
    bool isCreditDue_ = false;
    bool isCorked_ = false;
    bool owesPong_ = false;
    bool hasLostBytes_ = false;
    std::uint8_t transfers_ = 0; // frames that are part way through their chunks
    ChannelId lastChannelId_ = replyChannel;
    ByteBuffer ready_; // frames in the order of the wire
    Hello hello_;      // the peer's; our own limits stand in until it comes
    AskTable asks_;
    RetryingMap<std::string, Channel> channels_;
    ChannelIndex<Channel> opened_;
    Channel replies_; // the large ones
    RetryingList<Channel*> line_;
    RetryingVector<Ptr<Account>> owed_;
    Load owedInAll_;
    RetryingVector<Action> onFlowing_;
    Ptr<Outbox> successor_;
    Batch batch_; // the writer's
};

} // namespace missive::detail
