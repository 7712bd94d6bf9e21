// Streams and listeners on the simulated network.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <missive/testing/fabric.hpp>
#include <missive/transport/transport.hpp>

namespace missive::detail::sim {

class SimStream final : public Stream {
public:
    explicit SimStream(std::shared_ptr<Socket> socket) : socket_(std::move(socket)) {}
    ~SimStream() override { socket_->close(); }

    void open(Opened done) override { socket_->open(std::move(done)); }
    void read(std::span<std::byte> into, Transferred done) override {
        socket_->read(into, std::move(done));
    }
    void write(std::span<const Bytes> pieces, Transferred done) override {
        socket_->write(pieces, std::move(done));
    }
    std::size_t tryWrite(std::span<const Bytes> pieces) override {
        return socket_->tryWrite(pieces);
    }
    void close() override { socket_->close(); }
    bool isSameHost() const override { return socket_->farHost == socket_->process->host; }
    std::string remoteName() const override { return socket_->farHost; }

private:
    std::shared_ptr<Socket> socket_;
};

class SimListener final : public Listener {
public:
    SimListener(Fabric& fabric, const std::shared_ptr<Process>& process, std::uint16_t wanted)
        : process_(process), port_(std::make_shared<Port>(Port{process})),
          number_(fabric.bind(port_, wanted)) {
        port_->onCaller = [this] { proceed(); };
    }
    ~SimListener() override { close(); }

    std::uint16_t port() const override { return number_; }

    void accept(Accepted done) override {
        onAccepted_ = std::move(done);
        proceed();
    }

    void close() override {
        if (const auto port = std::exchange(port_, nullptr)) {
            for (const auto& socket : port->backlog) {
                socket->close();
            }
        }
        proceed();
    }

private:
    void proceed() {
        if (!onAccepted_ || (port_ && port_->backlog.empty())) {
            return;
        }
        std::shared_ptr<Socket> socket;
        if (port_) {
            socket = std::move(port_->backlog.front());
            port_->backlog.pop_front();
        }
        process_->postIo([done = std::exchange(onAccepted_, {}), socket] {
            socket ? done(std::unique_ptr<Stream>(std::make_unique<SimStream>(socket)))
                   : done(RpcError(Errc::EnvStopped, "the listener was closed"));
        });
    }

    std::shared_ptr<Process> process_;
    std::shared_ptr<Port> port_; // until it is closed
    std::uint16_t number_;
    Accepted onAccepted_;
};

} // namespace missive::detail::sim
