// Fabric: the simulated network. Host names, the links between hosts, ports and sockets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <missive/testing/socket.hpp>

namespace missive::detail::sim {

// A listening socket.
struct Port {
    std::shared_ptr<Process> process;
    std::deque<std::shared_ptr<Socket>> backlog{};
    Work onCaller{};
};

class Fabric {
public:
    Fabric(Scheduler& scheduler, Duration latency, std::size_t socketBytes, Diagram* diagram)
        : scheduler_(scheduler), latency_(latency), socketBytes_(socketBytes), diagram_(diagram) {}

    Link& link(const std::string& from, const std::string& to) {
        return links_.try_emplace({from, to}, scheduler_, latency_).first->second;
    }

    void alias(const std::string& name, const std::string& host) { aliases_[name] = host; }

    // Returns the port's number. Throws BindFailed.
    std::uint16_t bind(const std::shared_ptr<Port>& port, std::uint16_t wanted) {
        constexpr std::uint16_t firstChosenPort = 49152;
        RpcAddress address{port->process->host, wanted == 0 ? firstChosenPort : wanted};
        while (wanted == 0 && listenerAt(address)) {
            ++address.port;
        }
        if (listenerAt(address)) {
            throw RpcError(Errc::BindFailed, address.hostPort() + " is in use");
        }
        ports_[address] = port;
        return address.port;
    }

    std::shared_ptr<Socket> dial(const std::shared_ptr<Process>& process, RpcAddress address) {
        if (isLoopbackHost(address.host)) {
            address.host = process->host;
        } else if (const auto found = aliases_.find(address.host); found != aliases_.end()) {
            address.host = found->second;
        }
        auto socket = makeSocket(process, address.host);
        if (process->hasCrashed) {
            socket->close();
        }
        link(process->host, address.host).carry(0, {}, [this, socket, address] {
            connect(socket, address);
        });
        return socket;
    }

    template <class F>
    void forEachSocketOf(const Process& process, const F& action) {
        for (const auto& each : sockets_) {
            if (const auto socket = each.lock(); socket && socket->process.get() == &process) {
                action(*socket);
            }
        }
    }

private:
    std::shared_ptr<Port> listenerAt(const RpcAddress& address) const {
        const auto found = ports_.find(address);
        const auto port = found != ports_.end() ? found->second.lock() : nullptr;
        return port && !port->process->hasCrashed ? port : nullptr;
    }

    std::shared_ptr<Socket> makeSocket(const std::shared_ptr<Process>& process,
                                       const std::string& farHost) {
        if (sockets_.size() == sockets_.capacity()) {
            std::erase_if(sockets_, [](const auto& socket) { return socket.expired(); });
        }
        auto socket =
            std::make_shared<Socket>(process, farHost, link(process->host, farHost), socketBytes_);
        sockets_.push_back(socket);
        return socket;
    }

    void connect(const std::shared_ptr<Socket>& dialler, const RpcAddress& address) {
        const std::shared_ptr<Port> port = listenerAt(address);
        if (!port) {
            link(address.host, dialler->process->host).carry(0, {}, [dialler] {
                dialler->fail("connection refused");
            });
        } else if (!dialler->hasFailed()) {
            port->backlog.push_back(makeSocket(port->process, dialler->process->host));
            port->backlog.back()->answer(
                *dialler, diagram_
                              ? std::make_shared<Tap>(*diagram_, dialler->process, port->process)
                              : nullptr);
            port->onCaller();
        }
    }

    Scheduler& scheduler_;
    Duration latency_;
    std::size_t socketBytes_;
    Diagram* diagram_;
    std::map<std::pair<std::string, std::string>, Link> links_;
    std::map<std::string, std::string> aliases_;
    std::map<RpcAddress, std::weak_ptr<Port>> ports_;
    std::vector<std::weak_ptr<Socket>> sockets_;
};

} // namespace missive::detail::sim
