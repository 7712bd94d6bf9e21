// Connection: drives one stream. It greets the peer, feeds what it reads to the inbox, and writes
// what the outbox has. Which connection a peer gets to keep is for its owner to decide.
//
// Threads: the I/O executor, except for the writer, which is whoever holds that role.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include <missive/api/ref_codec.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/inbox.hpp>
#include <missive/detail/net/outbox_writer.hpp>
#include <missive/detail/wire/frame_reader.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail {

class Connection;

class ConnectionOwner : public Router {
public:
    virtual const Hello& ownHello() const noexcept = 0;
    virtual Target& clock() const noexcept = 0;

    // Both run `work` on the I/O executor. Any thread may call them.
    virtual void post(const Action& work) = 0;
    virtual Ptr<Promise> after(Duration delay, Action work) = 0;

    virtual void onHello(Connection& connection) = 0;
    virtual void onClaim(Connection& connection) = 0;
    virtual void onWelcome(Connection& connection) = 0;

    // Called before its outbox closes. Returns whether the peer is thereby disconnected.
    virtual bool onDropping(Connection& connection) = 0;
    virtual void onDropped(Connection& connection) = 0;
    virtual void announce(const NetworkEvent& event) = 0;
    virtual void onReleased(Connection& connection) = 0;
};

class Connection final : public Outbox, private Job {
public:
    enum class Ending : std::uint8_t {
        Quiet,    // the peer closed it, or we no longer need it
        Fault,    // something went wrong, and endpoints are told what
        Farewell, // we still write what is ready, and a Goodbye
    };

    Connection(ConnectionOwner& owner, std::optional<RpcAddress> address, std::uint64_t number)
        : Outbox(owner.runtime(), std::move(address)), serial(number), owner_(&owner),
          reader_(runtime().config.maxMessageBytes) {}

    using Outbox::dialled;
    using Outbox::drain;

    bool isUp() const noexcept { return stage_ == Stage::Up; }
    bool isDown() const noexcept { return stage_ == Stage::Down; }
    const Peer& claimedPeer() const noexcept { return theirs_.peer; }
    std::uint64_t bytesRead() const noexcept { return bytesRead_; }
    std::uint64_t bytesWritten() const noexcept { return bytesWritten_; }

    void start(std::unique_ptr<Stream> stream) {
        stream_ = std::move(stream);
        const Duration timeout = runtime().config.connectTimeout;
        deadline_ = owner_->after(timeout, [self = Ptr(this), timeout] {
            if (!self->isUp()) {
                self->drop({Errc::Unreachable,
                            join({"no connection within ", timeout, " (connectTimeout)"})},
                           Ending::Fault);
            }
        });
        dropIfOutOfMemory([this] {
            stream_->open(
                [self = Ptr(this)](const Result<void>& opened) { self->onOpened(opened); });
            isReading_ = true;
        });
    }

    // Sends a frame of the handshake.
    void say(FrameKind kind, std::uint64_t ordinal) { answer(makeFrame(kind, {}, ordinal)); }

    void establish() {
        stage_ = Stage::Up;
        cancelDeadline();
        reader_.trustPeer();
        inbox_.emplace(Arrival{owner_.get(), retrying([this] { return stream_->isSameHost(); })},
                       *this, theirs_.maxMessageBytes);
        open(theirs_);
    }

    void handOverTo(Connection& other) {
        mergeInto(other);
        drop({Errc::ConnectionLost, "the peer is connected already"}, Ending::Quiet);
    }

    void drop(Cause cause, Ending ending) {
        const Ptr<Connection> alive(this);
        if (isDown()) {
            closeStream();
            return;
        }
        const bool wasUp = isUp();
        const bool disconnects = owner_->onDropping(*this);
        stage_ = Stage::Down;
        cancelDeadline();
        if (!wasUp && cause.code == Errc::ConnectionLost) {
            cause.code = Errc::Unreachable;
        }
        if (ending == Ending::Fault && (wasUp || !dialled())) {
            complain(cause.text);
        }
        inbox_.reset();
        const bool saysGoodbye = ending == Ending::Farewell;
        isWriting_ = close(cause, saysGoodbye);
        if (disconnects && ending == Ending::Fault) {
            owner_->announce({NetworkEvent::Kind::Failed, theirs_.peer,
                              RpcError(cause.code, printable(cause.text))});
        }
        if (disconnects) {
            owner_->announce({NetworkEvent::Kind::Disconnected, theirs_.peer});
        }
        owner_->onDropped(*this);
        if (hasWriteFailed_) {
            endWriting();
        } else if (!saysGoodbye || !isWriting_) {
            closeStream();
        }
    }

    // Tells the dialler why, so that its error can.
    void refuse(const Cause& cause) {
        complain(cause.text);
        drop(cause, Ending::Farewell);
    }

    // Silence is counted in beats, not by the clock: a process that was itself paused for a long
    // time has missed only one.
    void beat(Duration interval) {
        const bool hasHeard = std::exchange(bytesAtLastBeat_, bytesRead_) != bytesRead_;
        silence_ = hasHeard ? Duration() : silence_ + interval;
        const Duration timeout = runtime().config.heartbeatTimeout;
        if (silence_ >= timeout && (isUp() || isDown())) {
            drop({Errc::ConnectionLost,
                  join({"the peer was silent for ", timeout, " (heartbeatTimeout)"})},
                 Ending::Fault);
        } else if (isUp()) {
            reader_.relax();
            trimBuffers();
            answer(makeFrame(FrameKind::Ping, {}));
        }
    }

    inline void startWriter(WriteBy by) noexcept override;

    // The owner's.
    const std::uint64_t serial;
    std::uint64_t peersOrdinal = 0;
    RetryingVector<Retrying<RpcAddress>> routes; // the addresses known to lead here

private:
    enum class Stage : std::uint8_t { Opening, Greeting, Claiming, Up, Down };

    static constexpr Duration burstGap = std::chrono::microseconds(10);
    static constexpr Duration corkTime = std::chrono::microseconds(400);
    static constexpr std::size_t streamSize = 2048; // gathered while a worker came to write
    static constexpr Duration creditDelay = std::chrono::milliseconds(20);

    void onOpened(const Result<void>& opened) {
        isReading_ = false;
        if (isDown()) {
            releaseIfDone();
        } else if (!opened) {
            drop({opened.error().code(), opened.error().what()}, Ending::Fault);
        } else {
            stage_ = Stage::Greeting;

            if (dialled()) {
                answer(owner_->ownHello().encode());
            }
            read();
        }
    }

    // The owner keeps a connection alive until it is released, which waits for its callbacks.
    void read() {
        dropIfOutOfMemory([this] {
            stream_->read(reader_.space(), [this](const Result<std::size_t>& count) {
                const Ptr<Connection> alive(this);
                onRead(count);
                isReading_ = false;
                isDown() ? releaseIfDone() : read();
            });
            isReading_ = true;
        });
    }

    void onRead(const Result<std::size_t>& count) {
        if (isDown()) {
            return;
        }
        if (!count) {
            drop({count.error().code(), count.error().what()}, Ending::Fault);
            return;
        }
        if (*count == 0) {
            drop({Errc::ConnectionLost, "the peer closed the connection"}, Ending::Quiet);
            return;
        }
        bytesRead_ += *count;
        if (stage_ == Stage::Greeting && !dialled() && bytesRead_ == *count) {
            // Whatever the peer turns out to be, this tells it what it has reached.
            answer(owner_->ownHello().encode());
        }

        const Scoped context(currentContext, Context{.mayBlock = false});
        try {
            reader_.consume(*count, [this](Fields&& frame) {
                onFrame(frame);
                return !isDown();
            });
            if (inbox_) {
                inbox_->flush();
            }
            if (isSwamped()) {
                violate("it keeps sending, but does not read");
            }
        } catch (const RpcError& error) {
            const Cause cause{error.code(), error.what()};
            isUp() || dialled() ? drop(cause, Ending::Fault) : refuse(cause);
        } catch (const std::bad_alloc&) {
            dropForLackOfMemory();
        }
    }

    // A call of the stream that throws has started nothing, and will not call back.
    template <std::invocable Step>
    void dropIfOutOfMemory(const Step& step) {
        if (ranOutOfMemory(step)) [[unlikely]] {
            dropForLackOfMemory();
        }
    }
    [[gnu::cold]] void dropForLackOfMemory() {
        drop({Errc::ConnectionLost, outOfMemory(Errc::ConnectionLost).what()}, Ending::Fault);
    }
    void closeLater() noexcept override {
        owner_->post([self = Ptr(this)] { self->dropForLackOfMemory(); });
    }

    void onFrame(Fields& frame) {
        const FrameKind kind = frame.kind();
        if (isUp() && kind > FrameKind::Pong) [[likely]] {
            inbox_->receive(frame);
        } else if (stage_ == Stage::Greeting) {
            theirs_ = Hello::decode(frame, owner_->ownHello().serializer);
            stage_ = Stage::Claiming;
            owner_->onHello(*this);
        } else if (kind == FrameKind::Goodbye) {
            onGoodbye(frame.text());
        } else if (isUp() && kind == FrameKind::Ping) {
            sendPong();
        } else if (!isUp() && kind == (dialled() ? FrameKind::Welcome : FrameKind::Claim)) {
            peersOrdinal = frame.get<std::uint64_t>();
            dialled() ? owner_->onWelcome(*this) : owner_->onClaim(*this);
        } else if (!isUp() || kind != FrameKind::Pong) {
            violate("it sent a frame out of turn");
        }
    }

    void onGoodbye(const std::string& reason) {
        if (!isUp()) {
            drop({Errc::Unreachable, "the peer refused the connection: " + reason}, Ending::Quiet);
            return;
        }
        inbox_->confirmAll();
        drop(runtime().isStopping() ? Cause::envStopped()
                                    : Cause{Errc::ConnectionLost, "the peer has shut down"},
             Ending::Farewell);
    }

    void complain(const std::string& text) {
        const std::string who =
            dialled() ? dialled()->hostPort() : retrying([this] { return stream_->remoteName(); });
        runtime().reporter.warn(Topic::Peers, {"dropped the connection with ", who, ": ", text});
    }

    bool isChore() const noexcept override { return true; }
    void run(const YieldFlag& /*shouldYield*/) noexcept override { write(); }

    void closeStream() {
        if (stream_) {
            stream_->close();
        }
        releaseIfDone();
    }

    // Refs may keep a connection for long; its stream must not outlive the executor.
    void releaseIfDone() {
        if (!isReading_ && !isWriting_ && !std::exchange(isReleased_, true)) {
            stream_ = nullptr;
            reader_ = FrameReader(0);
            owner_->onReleased(*this);
        }
    }

    void cancelDeadline() {
        if (const Ptr<Promise> deadline = std::move(deadline_)) {
            deadline->giveUp({Errc::Aborted, {}});
        }
    }

    // connection_writer.hpp
    inline void creditLater() noexcept override;
    void uncorkLater() noexcept;
    void write() noexcept;
    void writeAndWait();
    std::span<const Bytes> unwritten() const noexcept;
    bool advance(std::size_t count) noexcept;
    void afterWrite() noexcept;
    void endWriting();

    Ptr<ConnectionOwner> owner_;
    std::unique_ptr<Stream> stream_;
    Ptr<Promise> deadline_;
    Hello theirs_;
    FrameReader reader_;
    std::optional<Inbox> inbox_;
    Stage stage_ = Stage::Opening;

    bool isReading_ = false;
    bool isWriting_ = false; // known only once it is down
    bool hasWriteFailed_ = false;
    bool isReleased_ = false;
    Duration silence_{};
    std::uint64_t bytesAtLastBeat_ = 0;
    Relaxed<std::uint64_t> bytesRead_;

    // The writer's.
    std::array<Bytes, 2> pieces_;
    bool isForOutsider_ = false;
    bool isForBurst_ = false;
    std::atomic<bool> isStreaming_{false}; // a timer is pending to uncork
    TimePoint lastWrite_;
    std::uint64_t readAtLastWrite_ = 0;
    Relaxed<std::uint64_t> bytesWritten_;
};

} // namespace missive::detail
