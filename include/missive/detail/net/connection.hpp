// Connection: drives one stream. It feeds what it reads to its machine and its frame handler, and
// has a writer for its outbox. Which connection a peer gets to keep is for its owner to decide.
//
// Threads: the I/O executor.
// Ownership: its owner, until onReleased(), which waits for the stream's callbacks and the writer.
#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include <missive/detail/net/frame_handler.hpp>
#include <missive/detail/net/read_throttle.hpp>
#include <missive/detail/net/writer.hpp>
#include <missive/detail/wire/connection_machine.hpp>
#include <missive/detail/wire/frame_reader.hpp>
#include <missive/detail/wire/peer_table.hpp>

namespace missive::detail {

class Connection;

class ConnectionOwner : public Router {
public:
    virtual const Hello& ownHello() const noexcept = 0;
    virtual IoQueue& io() const noexcept = 0;

    virtual void onHello(Connection& connection) = 0;
    virtual void onClaim(Connection& connection) = 0;
    virtual void onWelcome(Connection& connection) = 0;

    // Called before its outbox closes. Returns whether the peer is thereby disconnected.
    virtual bool onDropping(Connection& connection, PeerTable::Loss loss) = 0;
    virtual void onDropped(Connection& connection, bool disconnects, const Cause* fault) = 0;
    virtual void onReleased(Connection& connection) = 0;
};

class Connection final : public Writer::Owner, private ReadThrottle::Owner {
public:
    enum class Ending : std::uint8_t {
        Quiet,    // the peer closed it, or we no longer need it
        Fault,    // something went wrong, and endpoints are told what
        Silence,  // the same, and the peer counts as down
        Farewell, // we still write what is ready, and a Goodbye
    };

    [[gnu::cold]] Connection(ConnectionOwner& owner, ConnectionId id, EnvBudget& budget,
                             ReadScheduler& scheduler, std::optional<RpcAddress> address,
                             bool isPeerDown)
        : id_(id), owner_(&owner), machine_(address.has_value()), reader_(config().maxMessageBytes),
          writer_(*this, owner.io(), bytesRead_),
          outbox_(
              make<Outbox>(owner.io().clock(), writer_, budget, std::move(address), isPeerDown)),
          throttle_(*this, scheduler, reader_, *outbox_) {}

    // Any thread may call these four.
    ConnectionId id() const noexcept { return id_; }
    Outbox& outbox() const noexcept { return *outbox_; }
    std::uint64_t bytesRead() const noexcept { return bytesRead_; }
    std::uint64_t bytesWritten() const noexcept { return writer_.bytesWritten(); }

    bool isUp() const noexcept { return machine_.isUp(); }
    bool isDown() const noexcept { return machine_.isDown(); }
    const Peer& claimedPeer() const noexcept { return machine_.theirs().peer; }
    std::uint64_t peersOrdinal() const noexcept { return machine_.peersOrdinal(); }

    [[gnu::cold]] void start(std::unique_ptr<Stream> stream) {
        stream_ = std::move(stream);
        writer_.attach(*outbox_, *stream_);
        const Duration timeout = config().connectTimeout;
        deadline_ = owner_->io().after(timeout, [self = Ptr(this), timeout] {
            if (!self->isUp()) {
                self->drop({Errc::Unreachable,
                            join({"no connection within ", timeout, " (connectTimeout)"})},
                           Ending::Fault);
            }
        });
        startReading([this] {
            stream_->open([this](const Result<void>& opened) {
                const Ptr<Connection> alive(this);
                if (!isDown()) {
                    opened ? perform(machine_.onOpened()) : fail(opened.error());
                }
                readOn();
            });
        });
    }

    void say(ByteBuffer frame) { outbox_->responder().answer(std::move(frame)); }

    [[gnu::cold]] void establish() {
        machine_.establish();
        cancelDeadline();
        reader_.trustPeer();
        handler_.emplace(Arrival(*owner_, retrying([this] { return stream_->isSameHost(); })),
                         *outbox_, machine_.theirs().maxMessageBytes);
        outbox_->open(machine_.theirs());
    }

    [[gnu::cold]] void handOverTo(const Connection& other) {
        outbox_->mergeInto(*other.outbox_);
        drop({Errc::ConnectionLost, "the peer is connected already"}, Ending::Quiet);
    }

    [[gnu::cold]] void drop(Cause cause, Ending ending) {
        using Loss = PeerTable::Loss;
        const Ptr<Connection> alive(this);
        if (isDown()) {
            closeStream();
            return;
        }
        const bool wasUp = isUp();
        const bool isFault = ending == Ending::Fault || ending == Ending::Silence;
        const Loss loss = ending == Ending::Silence ? Loss::Silent : Loss::Closed;
        const bool disconnects = owner_->onDropping(*this, wasUp ? loss : Loss::NeverUp);
        machine_.end();
        cancelDeadline();
        if (!wasUp && cause.code == Errc::ConnectionLost) {
            cause.code = Errc::Unreachable;
        }
        if (isFault && (wasUp || !outbox_->dialled())) {
            complain(cause.text);
        }
        handler_.reset();
        throttle_.stop();
        hasWriterStopped_ |= !outbox_->close(cause, ending == Ending::Farewell);
        owner_->onDropped(*this, disconnects, isFault ? &cause : nullptr);
        if (ending != Ending::Farewell || hasWriterStopped_) {
            closeStream();
        }
    }

    // Tells the dialler why, so that its error can.
    [[gnu::cold]] void refuse(const Cause& cause) {
        complain(cause.text);
        drop(cause, Ending::Farewell);
    }

    void beat(Duration interval) {
        if (throttle_.isWaiting()) {
            machine_.excuseSilence();
        }
        perform(machine_.onBeat(interval, config().heartbeatTimeout));
    }

private:
    using Step = ConnectionMachine::Step;

    const RpcEnvConfig& config() const noexcept { return owner_->runtime().config; }

    // A call of the stream that throws has started nothing, and will not call back.
    template <std::invocable Start>
    void startReading(const Start& start) {
        isReading_ = !ranOutOfMemory(start);
        if (!isReading_) [[unlikely]] {
            dropForLackOfMemory();
        }
    }

    void readOn() {
        if (isDown() || !throttle_.mayReadOrWait()) {
            isReading_ = false;
            releaseIfDone();
            return;
        }
        startReading([this] {
            stream_->read(reader_.space(), [this](const Result<std::size_t>& count) {
                const Ptr<Connection> alive(this);
                if (!isDown()) {
                    count ? onRead(*count) : fail(count.error());
                }
                readOn();
            });
        });
    }

    void onRead(std::size_t count) {
        if (count == 0) {
            drop({Errc::ConnectionLost, "the peer closed the connection"}, Ending::Quiet);
            return;
        }
        bytesRead_ += count;
        throttle_.onBytes(count);
        consume(count);
    }

    void resumeReading() override {
        const Ptr<Connection> alive(this);
        isReading_ = true;
        consume(0);
        readOn();
    }

    // Nothing may be reading the end of the stream, so only a failed write can show that the peer
    // has gone.
    void onStillPaused(const Cause* overdue) override {
        if (hasWriterStopped_) {
            drop({Errc::ConnectionLost, "the peer closed the connection"}, Ending::Quiet);
        } else if (overdue != nullptr) {
            drop(*overdue, Ending::Fault);
        }
    }

    [[gnu::cold]] void sayHello() {
        Hello hello = owner_->ownHello();
        hello.connectionWindow = outbox_->responder().offerWindow();
        say(hello.encode());
    }

    void consume(std::size_t count) {
        const Scoped context(currentContext, Context{.mayBlock = false});
        try {
            if (const Step step = machine_.onBytes(); step != Step::Nothing) {
                perform(step);
            }
            const std::string_view serializer = owner_->ownHello().serializer;
            reader_.consume(count, [&](Frame&& frame) {
                const Step step = machine_.onFrame(frame, serializer);
                step == Step::Deliver ? handler_->receive(frame) : perform(step, &frame);
                return !isDown() && throttle_.onFrame(frame);
            });
            if (handler_) {
                handler_->flush();
            }
        } catch (const RpcError& error) {
            isUp() || outbox_->dialled() ? fail(error) : refuse({error.code(), error.what()});
        } catch (const std::bad_alloc&) {
            dropForLackOfMemory();
        }
    }

    [[gnu::noinline, gnu::cold]] void perform(Step step, const Fields* frame = nullptr) {
        switch (step) {
        case Step::Nothing:
        case Step::Deliver:
            return;
        case Step::SayHello:
            return sayHello();
        case Step::SayPing:
            reader_.relax();
            writer_.trimBuffers();
            return say(makeFrame(FrameKind::Ping, {}));
        case Step::SayPong:
            return outbox_->responder().answerPing();
        case Step::Greeted:
            return owner_->onHello(*this);
        case Step::Claimed:
            if (const EnvBudget& budget = outbox_->responder().envBudget(); budget.isExhausted()) {
                return refuse({Errc::Overloaded, budget.allPeersAreFull()});
            }
            return owner_->onClaim(*this);
        case Step::Welcomed:
            return owner_->onWelcome(*this);
        case Step::Refused:
            return drop(
                {Errc::Unreachable, join({"the peer refused the connection: ", frame->text()})},
                Ending::Quiet);
        case Step::PeerLeft:
            handler_->confirmAll();
            return drop(owner_->runtime().isStopping()
                            ? Cause::envStopped()
                            : Cause{Errc::ConnectionLost, "the peer has shut down"},
                        Ending::Farewell);
        case Step::PeerSilent:
            return drop(
                {Errc::ConnectionLost, join({"the peer was silent for ", config().heartbeatTimeout,
                                             " (heartbeatTimeout)"})},
                Ending::Silence);
        }
    }

    // After a failed write the peer's last words may still be unread: the reader will find the end.
    [[gnu::cold]] void onWriterStopped(bool isOutOfMemory) override {
        const Ptr<Connection> alive(this);
        hasWriterStopped_ = true;
        if (isOutOfMemory) {
            dropForLackOfMemory();
        } else if (isDown()) {
            closeStream();
        }
    }

    [[gnu::cold]] void fail(const RpcError& error) {
        drop({error.code(), error.what()}, Ending::Fault);
    }
    [[gnu::cold]] void dropForLackOfMemory() { fail(outOfMemory(Errc::ConnectionLost)); }

    [[gnu::cold]] void complain(const std::string& text) {
        const auto& dialled = outbox_->dialled();
        const std::string who =
            dialled ? dialled->hostPort() : retrying([this] { return stream_->remoteName(); });
        owner_->runtime().reporter.warn(Topic::Peers,
                                        {"dropped the connection with ", who, ": ", text});
    }

    [[gnu::cold]] void closeStream() {
        if (stream_) {
            stream_->close();
        }
        releaseIfDone();
    }

    // Timers may keep a connection for long; its stream must not outlive the executor.
    [[gnu::cold]] void releaseIfDone() {
        if (isDown() && !isReading_ && hasWriterStopped_ && !std::exchange(isReleased_, true)) {
            stream_ = nullptr;
            owner_->onReleased(*this);
        }
    }

    [[gnu::cold]] void cancelDeadline() {
        if (const Ptr<Promise> deadline = std::move(deadline_)) {
            deadline->giveUp({Errc::Aborted, {}});
        }
    }

    const ConnectionId id_;
    const Ptr<ConnectionOwner> owner_;
    std::unique_ptr<Stream> stream_;
    Ptr<Promise> deadline_; // of the handshake
    ConnectionMachine machine_;
    FrameReader reader_;
    std::optional<FrameHandler> handler_; // may point into the reader's buffer
    bool isReading_ = false;              // or opening
    bool hasWriterStopped_ = false;
    bool isReleased_ = false;
    Relaxed<std::uint64_t> bytesRead_;
    Writer writer_;
    const Ptr<Outbox> outbox_;
    ReadThrottle throttle_;
};

} // namespace missive::detail
