// Network: the connections of an env, and the rule that there is one per peer.
//
// This file routes and dials. The network_*.hpp files accept, settle claims, and end it all.
//
// Threads: the I/O executor, except where noted.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/on_last_release.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/connection.hpp>
#include <missive/detail/net/peer_table.hpp>
#include <missive/detail/net/traffic_meter.hpp>
#include <missive/transport/post.hpp>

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

    void post(const Action& work) override {
        const std::lock_guard guard(ioMutex_);
        if (io_) {
            if (io_->activate) {
                std::exchange(io_->activate, {})();
            }
            postTo(io_->executor, work);
        }
    }

    Ptr<Promise> after(Duration delay, Action work) override {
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
        const Ptr<Connection> connection = add(&address);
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

    void afterDials(std::string_view name, Action next) override {
        const OnLastRelease barrier;
        barrier.then(std::move(next));
        const std::lock_guard guard(mutex_);
        for (auto& [serial, dial] : dials_) {
            if (dial.connection->hasUnwrittenSends(name)) {
                dial.waiting.push_back(barrier);
            }
        }
    }

    void startAccepting();

    void flush(Action done);

    void releaseSenders() const;

    void cut();

    RetryingVector<Ptr<Connection>> connections() const {
        const std::lock_guard guard(mutex_);
        RetryingVector<Ptr<Connection>> all;
        all.reserve(connections_.size());
        for (const auto& [serial, connection] : connections_) {
            all.push_back(connection);
        }
        return all;
    }

    std::map<Peer, Traffic> traffic() const {
        const std::lock_guard guard(mutex_);
        return traffic_.read();
    }

private:
    using Ending = Connection::Ending;

    // Call with mutex_ held.
    Ptr<Connection> add(const RpcAddress* dialled) {
        ++serials_;
        return connections_[serials_] = retrying([&] {
                   return make<Connection>(
                       *this, dialled != nullptr ? std::optional(*dialled) : std::nullopt,
                       serials_);
               });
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
        traffic_.remove(connection);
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
        const Duration interval =
            std::min<Duration>(config.heartbeatInterval, config.heartbeatTimeout / 3);
        after(interval, [self = Ptr(this), interval] {
            self->isBeating_ = false;
            for (const Ptr<Connection>& connection : self->connections()) {
                connection->beat(interval);
                self->keepBeating();
            }
            // Handlers may go on freeing buffers for a while after the last connection has gone.
            if (LargeBlocks::trim()) {
                self->keepBeating();
            }
        });
    }

    // network_accept.hpp
    void accept();
    void onAccepted(std::unique_ptr<Stream> stream);
    bool makeRoomForHandshake();
    void stopAccepting();

    // network_claims.hpp
    inline void onHello(Connection& connection) override;
    inline void onClaim(Connection& connection) override;
    inline void onWelcome(Connection& connection) override;
    void bringUp(Connection& connection, bool isNewPeer);
    bool isLoop(const Connection& connection) const noexcept;
    inline bool onDropping(Connection& connection) override;
    void reconsiderClaims(const Peer& peer);

    // network_end.hpp
    bool refuseNewConnections();
    void windDown();
    bool hasSendsFor(const Peer& peer) const;
    void endIfDone();
    void end(const Action& done);

    Ptr<Runtime> runtime_;
    const Hello hello_;
    Ptr<Cell> clock_; // timers need a target

    std::mutex ioMutex_; // guards io_ against other threads
    std::optional<Io> io_;

    mutable std::mutex mutex_; // guards these six
    bool isEnding_ = false;
    std::uint64_t serials_ = 0;
    RetryingMap<std::uint64_t, Ptr<Connection>> connections_;
    PeerTable table_;
    TrafficMeter traffic_;
    struct Dial {
        Connection* connection = nullptr;
        RetryingList<OnLastRelease> waiting;
    };
    RetryingMap<std::uint64_t, Dial> dials_; // those that do not know their peer yet

    // Orders our claims and welcomes, so that a peer can tell a stale claim from a new one.
    std::uint64_t ordinals_ = 0;
    RetryingMap<std::uint64_t, std::pair<Connection*, TimePoint>> handshakes_; // of those accepted
    bool isAccepting_ = false;
    bool isAcceptPending_ = false;
    bool hasStoppedAccepting_ = false;
    bool isBeating_ = false;
    bool isWindingDown_ = false;
    Action onEnded_;
};

} // namespace missive::detail
