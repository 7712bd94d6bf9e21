// Network: an env's side of all its peers. It dials, carries out what the PeerTable decides about
// claims, tells endpoints of peers that come and go, and ends with the env.
//
// Threads: the public members are for any; the rest for the I/O executor.
// Ownership: the env, its connections, and refs, which may outlive the env.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include <missive/detail/base/function.hpp>
#include <missive/detail/net/acceptor.hpp>
#include <missive/detail/net/connection_set.hpp>
#include <missive/detail/net/heartbeat.hpp>

namespace missive::detail {

class Network final : public Acceptor::Owner {
public:
    [[gnu::cold]] Network(Runtime& runtime, std::string_view serializer, IoQueue::Io io,
                          std::unique_ptr<Listener> listener)
        : runtime_(&runtime), hello_{runtime.self, capacityOf(runtime.config),
                                     runtime.config.maxMessageBytes, serializer, allFeatures},
          io_(make<IoQueue>(runtime, std::move(io))), connections_(*this, runtime),
          acceptor_(*this, std::move(listener)) {}

    Runtime& runtime() const noexcept override { return *runtime_; }
    const ConnectionSet& connections() const noexcept { return connections_; }

    [[gnu::cold]] Result<Ptr<Outbox>> route(const Identity& endpoint) override {
        const Result<ConnectionSet::Route> found = connections_.route(endpoint);
        if (!found) {
            return found.error();
        }
        if (const auto pause = found->dialAfter) {
            const Action start = [self = Ptr(this), added = found->connection] {
                self->dial(*added);
            };
            *pause > Duration() ? static_cast<void>(io_->after(*pause, start)) : io_->post(start);
        }
        return Ptr(&found->connection->outbox());
    }

    bool isConnectedTo(const Peer& peer) const override {
        return static_cast<bool>(connections_.toPeer(peer));
    }

    // A dial to the peer's own address is waited for. Any other leads to the peer only if that has
    // a second name. Nothing tells that from a dial that hangs, so it gets only a moment.
    [[gnu::cold]] void afterDials(const Peer& peer, std::string_view name, Action next) override {
        const OnLastRelease all;
        all.then(std::move(next));
        if (peer.address) {
            connections_.holdDuringDials(all, name, &*peer.address);
        }
        const OnLastRelease others;
        others.then([] {});
        if (connections_.holdDuringDials(others, name)) {
            const Ptr<Promise> moment = delayFor(io_->clock(), patienceWithOtherDials);
            moment->whenSettled([all](Promise& /*over*/) {});
            others.then([moment] { moment->succeed(); });
        }
    }

    [[gnu::cold]] void startAccepting() {
        io_->post([self = Ptr(this)] { self->acceptor_.start(); });
    }

    [[gnu::cold]] void releaseSenders() const {
        for (const Ptr<Connection>& connection : connections_.all()) {
            connection->outbox().releaseSenders();
        }
    }

    // Writes what was sent, says goodbye to every peer, and calls `done`.
    [[gnu::cold]] void flush(Action done) {
        if (!refuseNewDials()) {
            end(done);
            return;
        }
        io_->post([self = Ptr(this), done = std::move(done)] {
            self->onEnded_ = done;
            self->acceptor_.stop();
            const OnLastRelease dials;
            dials.then([self] { self->windDown(); });
            self->connections_.holdDuringDials(dials);
        });
    }

    // The shutdown is overdue.
    [[gnu::cold]] void cut() {
        if (!refuseNewDials()) {
            return;
        }
        io_->post([self = Ptr(this)] {
            self->acceptor_.stop();
            const Cause cause{Errc::EnvStopped,
                              join({"the env has shut down, after waiting ",
                                    self->runtime_->config.shutdownTimeout, " (shutdownTimeout)"})};
            for (const Ptr<Connection>& connection : self->connections_.all()) {
                connection->drop(cause, Ending::Quiet);
            }
        });
    }

private:
    using Ending = Connection::Ending;
    using Verdict = PeerTable::Verdict;

    static constexpr Duration patienceWithOtherDials = std::chrono::milliseconds(150);

    const Hello& ownHello() const noexcept override { return hello_; }
    IoQueue& io() const noexcept override { return *io_; }

    [[gnu::cold]] void dial(Connection& connection) {
        if (connection.isDown()) {
            return;
        }
        try {
            connection.start(io_->dial(*connection.outbox().dialled()));
            heartbeat_.start();
        } catch (...) {
            connection.drop({Errc::Unreachable, textOf(std::current_exception())}, Ending::Quiet);
        }
    }

    [[gnu::cold]] Ptr<Connection> addAccepted() override {
        heartbeat_.start();
        return connections_.addAccepted();
    }

    [[gnu::cold]] void onHello(Connection& connection) override {
        const ConnectionId existing = connections_.withTable([&](PeerTable& table) {
            return table.onHello(connection.id(), connection.claimedPeer().id);
        });
        if (existing != noConnection) {
            connection.handOverTo(*connections_.find(existing));
        } else {
            connection.say(makeFrame(FrameKind::Claim, {}, ++ordinals_));
            connections_.onDecided(connection);
        }
    }

    [[gnu::cold]] void onClaim(Connection& connection) override {
        const bool isFull =
            connections_.size() - acceptor_.countHandshakes() >= runtime_->config.maxConnections;
        const auto [verdict, rival] = connections_.withTable([&](PeerTable& table) {
            return table.onClaim(connection.id(), connection.claimedPeer().id,
                                 connection.peersOrdinal(), isFull);
        });
        if (verdict == Verdict::Refuse) {
            connection.refuse(tooManyConnections(runtime_->config));
        } else if (verdict != Verdict::Ignore) {
            connection.say(makeFrame(FrameKind::Welcome, {}, ++ordinals_));
            if (verdict == Verdict::Replace) {
                connections_.find(rival)->drop(
                    {Errc::ConnectionLost, "the peer has connected anew"}, Ending::Quiet);
                // Its watches have fired and its messages may be lost, as at any disconnect.
                announce({NetworkEvent::Kind::Disconnected, connection.claimedPeer()});
            } else if (verdict == Verdict::Absorb) {
                connections_.find(rival)->handOverTo(connection);
            }
            bringUp(connection);
        }
    }

    [[gnu::cold]] void onWelcome(Connection& connection) override {
        connections_.withTable([&](PeerTable& table) {
            table.onWelcome(connection.id(), connection.claimedPeer().id,
                            connection.peersOrdinal());
        });
        bringUp(connection);
    }

    [[gnu::cold]] void bringUp(Connection& connection) {
        acceptor_.endHandshake(connection.id());
        connections_.onUp(connection);
        if (const auto& address = connection.claimedPeer().address) {
            connections_.withTable([&](PeerTable& table) { table.forgetFailure(*address); });
        }
        connection.establish();
        if (connection.claimedPeer() != hello_.peer) {
            announce({NetworkEvent::Kind::Connected, connection.claimedPeer()});
        }
        if (isWindingDown_) {
            connection.outbox().drain();
        }
    }

    [[gnu::cold]] bool onDropping(Connection& connection, PeerTable::Loss loss) override {
        acceptor_.endHandshake(connection.id());
        const PeerTable::Removed removed = connections_.withTable([&](PeerTable& table) {
            return table.remove(connection.id(), connection.claimedPeer().id, loss,
                                runtime_->now());
        });
        for (const ConnectionId claim : removed.claimsToJudge) {
            io_->post([self = Ptr(this), claim] {
                if (self->acceptor_.isInHandshake(claim)) {
                    self->onClaim(*self->connections_.find(claim));
                }
            });
        }
        return removed.disconnects;
    }

    [[gnu::cold]] void onDropped(Connection& connection, bool disconnects,
                                 const Cause* fault) override {
        if (disconnects && fault != nullptr) {
            announce({NetworkEvent::Kind::Failed, connection.claimedPeer(),
                      RpcError(fault->code, printable(fault->text))});
        }
        if (disconnects) {
            announce({NetworkEvent::Kind::Disconnected, connection.claimedPeer()});
        }
        connections_.onDecided(connection);
    }

    [[gnu::cold]] void onReleased(Connection& connection) override {
        connections_.remove(connection);
        endIfDone();
    }
    [[gnu::cold]] void onAcceptorStopped() override { endIfDone(); }

    [[gnu::cold]] void announce(const NetworkEvent& event) {
        if (runtime_->isStopping()) {
            return;
        }
        if (event.kind != NetworkEvent::Kind::Failed) {
            const bool isUp = event.kind == NetworkEvent::Kind::Connected;
            runtime_->reporter.log(LogLevel::Info, {"peer ", event.peer.toString(),
                                                    isUp ? " connected" : " disconnected"});
        }
        runtime_->tellListeners(event);
    }

    // Returns whether the executor has ever been needed; if not, it never will be.
    bool refuseNewDials() { return connections_.refuseNewDials() || runtime_->self.address; }

    // A claim that has sends waiting is seen through. It may yet lose to the peer's own.
    [[gnu::cold]] void windDown() {
        isWindingDown_ = true;
        for (const Ptr<Connection>& connection : connections_.all()) {
            if (connection->isUp()) {
                connection->outbox().drain();
            } else if (!connection->isDown() && !hasSendsFor(connection->claimedPeer())) {
                connection->drop(Cause::envStopped(), Ending::Quiet);
            }
        }
        endIfDone();
    }

    bool hasSendsFor(const Peer& peer) const {
        const Ptr<Connection> claim = connections_.toPeer(peer);
        return peer == hello_.peer || (claim && claim->outbox().hasUnwrittenSends());
    }

    [[gnu::cold]] void endIfDone() {
        if (onEnded_ && !acceptor_.isAcceptPending() && connections_.size() == 0) {
            end(std::exchange(onEnded_, {}));
        }
    }

    [[gnu::cold]] void end(const Action& done) {
        acceptor_.dropListener();
        io_->close();
        done();
    }

    const Ptr<Runtime> runtime_;
    const Hello hello_;
    const Ptr<IoQueue> io_;
    ConnectionSet connections_;
    Acceptor acceptor_;
    Heartbeat heartbeat_{*this, connections_};
    // Orders our claims and welcomes, so that a peer can tell a stale claim from a new one.
    std::uint64_t ordinals_ = 0;
    bool isWindingDown_ = false;
    Action onEnded_;
};

} // namespace missive::detail
