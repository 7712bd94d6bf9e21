// Network: the connections of an env, and the rule that there is one per peer.
//
// After the hellos the dialler knows whom it has reached. If it has that peer already, it moves
// its messages over and hangs up. Otherwise it claims the peer, and the acceptor welcomes the
// connection in place of any older one, which the dialler has evidently lost. When two claims
// cross, both sides keep the one from the lower id. No message is written before the welcome.
//
// Threads: the I/O executor, except where noted.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <asio/post.hpp>

#include <missive/core/barrier.hpp>
#include <missive/remote/connection.hpp>
#include <missive/remote/peer_table.hpp>

namespace missive::detail {

class Network final : public ConnectionOwner {
public:
    // The transport and its executor, which are let go of when the network has ended.
    struct Io {
        IoExecutor executor;
        std::function<std::unique_ptr<Stream>(const IoExecutor&, const RpcAddress&)> dial;
        std::function<void()> activate; // called once, before the executor is first used
        std::unique_ptr<Listener> listener;
    };

    Network(Runtime& runtime, std::string_view serializer, Io io)
        : runtime_(&runtime), hello_(Hello::of(runtime, serializer)),
          clock_(Cell::named(runtime, {})), io_(std::move(io)), table_(runtime) {}

    // These may be called on any thread.

    Runtime& runtime() const noexcept override { return *runtime_; }
    const Hello& ownHello() const noexcept override { return hello_; }

    Target& clock() const noexcept override { return *clock_; }

    void post(std::function<void()> work) override {
        const std::lock_guard guard(ioMutex_);
        if (io_) {
            if (io_->activate) {
                std::exchange(io_->activate, {})();
            }
            asio::post(io_->executor, std::move(work));
        }
    }

    Ptr<Promise> after(Duration delay, std::function<void()> work) override {
        Ptr<Promise> timer = delayFor(*clock_, delay);
        timer->whenSettled([self = Ptr(this), work = std::move(work)](const Promise& due) {
            if (!due.error()) {
                self->post(work);
            }
        });
        return timer;
    }

    Result<Ptr<Outbox>> route(const Identity& endpoint) override {
        std::unique_lock guard(mutex_);
        if (isEnding_) {
            return RpcError(Errc::EnvStopped, Cause::envStopped().text);
        }
        if (Connection* const known = table_.toPeer(endpoint.owner.id)) {
            return Ptr<Outbox>(known);
        }
        if (!endpoint.hasUsableAddress()) {
            return RpcError(
                Errc::Unreachable,
                join({"its env is not connected to this one, and cannot be dialled: ",
                      endpoint.owner.address ? "it listens on the loopback address of another host"
                                             : "it is in client mode"}));
        }
        const RpcAddress& address = *endpoint.owner.address;
        if (Connection* const known = table_.toAddress(address)) {
            return Ptr<Outbox>(known);
        }
        if (connections_.size() >= runtime_->config.maxConnections) {
            return RpcError(Errc::Overloaded, tooManyConnections().text);
        }
        const Ptr<Connection> connection = add(address);
        dials_[connection->serial].connection = connection.get();
        const Duration backoff = table_.addRoute(address, *connection);
        guard.unlock();
        const auto start = [self = Ptr(this), connection] { self->dial(*connection); };
        backoff > Duration() ? static_cast<void>(after(backoff, start)) : post(start);
        return Ptr<Outbox>(connection);
    }

    bool isConnectedTo(const Peer& peer) const override {
        const std::lock_guard guard(mutex_);
        return table_.toPeer(peer.id) != nullptr;
    }

    void afterDials(std::string_view name, std::function<void()> next) override {
        const Barrier barrier;
        barrier.then(std::move(next));
        const std::lock_guard guard(mutex_);
        for (auto& [serial, dial] : dials_) {
            if (dial.connection->hasUnwrittenSends(name)) {
                dial.waiting.push_back(barrier);
            }
        }
    }

    void startAccepting() {
        post([self = Ptr(this)] {
            if (!std::exchange(self->isAccepting_, true)) {
                self->accept();
            }
        });
    }

    // Writes what was sent, says goodbye to every peer, and calls `done`.
    void flush(std::function<void()> done) {
        std::unique_lock guard(mutex_);
        isEnding_ = true;
        const bool isUnused = serials_ == 0 && !runtime_->self.address;
        guard.unlock();
        if (isUnused) {
            end(done);
            return;
        }
        post([self = Ptr(this), done = std::move(done)] {
            self->onEnded_ = done;
            self->stopAccepting();
            self->afterDials({}, [self] { self->windDown(); });
        });
    }

    void releaseSenders() const {
        for (const Ptr<Connection>& connection : connections()) {
            connection->releaseSenders();
        }
    }

    void cut() {
        std::unique_lock guard(mutex_);
        isEnding_ = true;
        guard.unlock();
        post([self = Ptr(this)] {
            self->stopAccepting();
            const Cause cause{Errc::EnvStopped,
                              join({"the env has shut down, after waiting ",
                                    self->runtime_->config.shutdownTimeout, " (shutdownTimeout)"})};
            for (const Ptr<Connection>& connection : self->connections()) {
                connection->drop(cause, Connection::Ending::Quiet);
            }
        });
    }

    std::vector<Ptr<Connection>> connections() const {
        const std::lock_guard guard(mutex_);
        std::vector<Ptr<Connection>> all;
        all.reserve(connections_.size());
        for (const auto& [serial, connection] : connections_) {
            all.push_back(connection);
        }
        return all;
    }

private:
    using Ending = Connection::Ending;

    // Call with mutex_ held.
    Ptr<Connection> add(std::optional<RpcAddress> address) {
        ++serials_;
        return connections_[serials_] = make<Connection>(*this, std::move(address), serials_);
    }

    Cause tooManyConnections() const {
        return {Errc::Overloaded,
                join({"\"", runtime_->config.name, "\" has reached maxConnections (",
                      runtime_->config.maxConnections, ")"})};
    }

    void dial(Connection& connection) {
        if (connection.isDown()) {
            return;
        }
        try {
            connection.start(io_->dial(io_->executor, *connection.dialled()));
            keepBeating();
        } catch (...) {
            connection.drop({Errc::Unreachable, textOf(std::current_exception())}, Ending::Quiet);
        }
    }

    void accept() {
        constexpr Duration pause = std::chrono::milliseconds(50);
        const auto again = [self = Ptr(this)] { self->accept(); };
        if (!io_ || !io_->listener || !isAccepting_ || hasStoppedAccepting_) {
            return;
        }
        if (!makeRoomForHandshake()) {
            after(pause / 10, again);
            return;
        }
        isAcceptPending_ = true;
        io_->listener->accept(
            [self = Ptr(this), again, pause](Result<std::unique_ptr<Stream>> stream) {
                self->isAcceptPending_ = false;
                if (self->hasStoppedAccepting_) {
                    stream = std::unique_ptr<Stream>();
                    self->endIfDone();
                } else if (stream) {
                    self->onAccepted(std::move(*stream));
                    again();
                } else {
                    // Most likely out of descriptors, and trying again at once would only spin.
                    self->runtime_->reporter.warn(
                        Topic::Peers, {"cannot accept a connection: ", stream.error().what()});
                    self->after(pause, again);
                }
            });
    }

    void onAccepted(std::unique_ptr<Stream> stream) {
        std::unique_lock guard(mutex_);
        const Ptr<Connection> connection = add(std::nullopt);
        guard.unlock();
        handshakes_[connection->serial] = {connection.get(), runtime_->driver->now()};
        connection->start(std::move(stream));
        keepBeating();
    }

    // At the cap a crowd of honest peers waits its turn, but idle sockets cannot keep them out.
    bool makeRoomForHandshake() {
        const std::size_t limit = runtime_->config.maxHandshakes;
        if (handshakes_.size() < limit) {
            return true;
        }
        const auto [oldest, since] = handshakes_.begin()->second;
        if (runtime_->driver->now() - since < std::chrono::seconds(1)) {
            return false;
        }
        oldest->drop(
            {Errc::Overloaded, join({"it was the slowest of maxHandshakes (", limit, ")"})},
            Ending::Fault);
        return true;
    }

    void onHello(Connection& connection) override {
        std::unique_lock guard(mutex_);
        if (!connection.dialled()) {
            return;
        }
        if (Connection* const existing = table_.toPeer(connection.claimedPeer().id)) {
            table_.moveRoutes(connection, *existing);
            guard.unlock();
            connection.handOverTo(*existing);
        } else {
            if (!isLoop(connection)) {
                table_.assign(connection);
            }
            guard.unlock();
            connection.say(FrameKind::Claim, ++ordinals_);
            decide(connection);
        }
    }

    void onClaim(Connection& connection) override {
        const Peer& peer = connection.claimedPeer();
        std::unique_lock guard(mutex_);
        const Ptr<Connection> rival(table_.toPeer(peer.id));
        const bool replaces = rival && rival->isUp();
        if (replaces ? connection.peersOrdinal < rival->peersOrdinal
                     : rival && hello_.peer < peer) {
            return; // the peer is giving this one up, and will close it
        }
        if (!rival && connections_.size() - handshakes_.size() >= runtime_->config.maxConnections) {
            guard.unlock();
            connection.refuse(tooManyConnections());
            return;
        }
        if (!isLoop(connection)) {
            table_.assign(connection);
        }
        guard.unlock();
        connection.say(FrameKind::Welcome, ++ordinals_);
        if (replaces) {
            rival->drop({Errc::ConnectionLost, "the peer has connected anew"}, Ending::Quiet);
        } else if (rival) {
            rival->handOverTo(connection);
        }
        bringUp(connection, !replaces);
    }

    void onWelcome(Connection& connection) override { bringUp(connection, true); }

    void bringUp(Connection& connection, bool isNewPeer) {
        handshakes_.erase(connection.serial);
        connection.establish();
        if (isNewPeer && !isLoop(connection)) {
            announce({NetworkEvent::Kind::Connected, connection.claimedPeer()});
        }
        if (isWindingDown_) {
            connection.drain();
        }
    }

    // An env that dials itself by another name holds both ends, and is no peer of its own.
    bool isLoop(const Connection& connection) const noexcept {
        return connection.claimedPeer() == hello_.peer;
    }

    bool onDropping(Connection& connection) override {
        handshakes_.erase(connection.serial);
        std::unique_lock guard(mutex_);
        const bool wasCurrent = table_.remove(connection);
        guard.unlock();
        if (wasCurrent && !connection.isUp()) {
            reconsiderClaims(connection.claimedPeer());
        }
        return wasCurrent && connection.isUp();
    }

    void onDropped(Connection& connection) override { decide(connection); }

    // The dial has its peer, or has ended: what waited for it goes on, oldest first.
    void decide(const Connection& connection) {
        std::unique_lock guard(mutex_);
        auto dial = dials_.extract(connection.serial);
        guard.unlock();
        while (dial && !dial.mapped().waiting.empty()) {
            dial.mapped().waiting.pop_front();
        }
    }

    // Our claim has failed, so one that lost to it may stand after all.
    void reconsiderClaims(const Peer& peer) {
        for (const auto& [serial, handshake] : handshakes_) {
            if (const Ptr claimant(handshake.first);
                claimant->peersOrdinal != 0 && claimant->claimedPeer() == peer) {
                post([self = Ptr(this), claimant] {
                    if (self->handshakes_.contains(claimant->serial)) {
                        self->onClaim(*claimant);
                    }
                });
            }
        }
    }

    void announce(const NetworkEvent& event) override {
        if (runtime_->isStopping()) {
            return;
        }
        if (event.kind != NetworkEvent::Kind::Failed) {
            const bool isUp = event.kind == NetworkEvent::Kind::Connected;
            runtime_->reporter.log(LogLevel::Info, {"peer ", event.peer.toString(),
                                                    isUp ? " connected" : " disconnected"});
        }
        for (const Ptr<Cell>& listener : runtime_->registry.networkListeners()) {
            listener->notify(errand([event](Cell& cell) { cell.behaviour().hear(event); }));
        }
    }

    void onReleased(Connection& connection) override {
        std::unique_lock guard(mutex_);
        const auto released = connections_.extract(connection.serial);
        guard.unlock();
        endIfDone();
    }

    // One timer serves every connection. Three beats fit into the timeout, whatever the interval.
    void keepBeating() {
        if (std::exchange(isBeating_, true)) {
            return;
        }
        const RpcEnvConfig& config = runtime_->config;
        const Duration interval = std::min(config.heartbeatInterval, config.heartbeatTimeout / 3);
        after(interval, [self = Ptr(this), interval] {
            self->isBeating_ = false;
            for (const Ptr<Connection>& connection : self->connections()) {
                connection->beat(interval);
                self->keepBeating();
            }
            LargeBlocks::trim();
        });
    }

    void stopAccepting() {
        if (!std::exchange(hasStoppedAccepting_, true) && io_ && io_->listener) {
            io_->listener->close();
        }
    }

    // A claim that has sends waiting is seen through. It may yet lose to the peer's own.
    void windDown() {
        isWindingDown_ = true;
        for (const Ptr<Connection>& connection : connections()) {
            if (connection->isUp()) {
                connection->drain();
            } else if (!connection->isDown() && !hasSendsFor(connection->claimedPeer())) {
                connection->drop(Cause::envStopped(), Ending::Quiet);
            }
        }
        endIfDone();
    }

    bool hasSendsFor(const Peer& peer) const {
        const std::lock_guard guard(mutex_);
        const Connection* const claim = table_.toPeer(peer.id);
        return peer == hello_.peer || (claim != nullptr && claim->hasUnwrittenSends());
    }

    void endIfDone() {
        std::unique_lock guard(mutex_);
        const bool isEmpty = connections_.empty();
        guard.unlock();
        if (onEnded_ && !isAcceptPending_ && isEmpty) {
            end(std::exchange(onEnded_, {}));
        }
    }

    void end(const std::function<void()>& done) {
        std::unique_lock guard(ioMutex_);
        io_.reset();
        guard.unlock();
        LargeBlocks::trim();
        done();
    }

    Ptr<Runtime> runtime_;
    const Hello hello_;
    Ptr<Cell> clock_; // timers need a target

    std::mutex ioMutex_; // guards io_ against other threads
    std::optional<Io> io_;

    mutable std::mutex mutex_; // guards these five
    bool isEnding_ = false;
    std::uint64_t serials_ = 0;
    std::map<std::uint64_t, Ptr<Connection>> connections_;
    PeerTable table_;
    struct Dial {
        Connection* connection = nullptr;
        std::list<Barrier> waiting;
    };
    std::map<std::uint64_t, Dial> dials_; // those that do not know their peer yet

    // Orders our claims and welcomes, so that a peer can tell a stale claim from a new one.
    std::uint64_t ordinals_ = 0;
    std::map<std::uint64_t, std::pair<Connection*, TimePoint>> handshakes_; // of those accepted
    bool isAccepting_ = false;
    bool isAcceptPending_ = false;
    bool hasStoppedAccepting_ = false;
    bool isBeating_ = false;
    bool isWindingDown_ = false;
    std::function<void()> onEnded_;
};

} // namespace missive::detail
