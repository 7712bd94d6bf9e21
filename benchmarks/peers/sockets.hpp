// Length-prefixed frames over TCP, and an epoll loop to wait for them: the least that a messaging
// library has to do. Writes block, which is safe since replies are tiny.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "harness/process.hpp"
#include "peers/bare_message.hpp"

namespace bench {

inline void writeAll(int descriptor, std::string_view bytes) {
    while (!bytes.empty()) {
        bytes.remove_prefix(checked(write(descriptor, bytes.data(), bytes.size()), "write"));
    }
}

class Connection {
public:
    explicit Connection(int socket) : socket_(socket) {
        const int on = 1;
        checked(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
    }
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    ~Connection() { close(socket_); }

    int socket() const { return socket_; }

    // Small frames gather until flush(). A large body goes out from where it is, with no copy.
    void send(std::string_view head, std::string_view body = {}) {
        output_.append(bytesOf(static_cast<Length>(head.size() + body.size()))).append(head);
        if (body.size() >= batchBytes) {
            flush(MSG_MORE);
            writeAll(socket_, body);
        } else if (output_.append(body).size() >= batchBytes) {
            flush();
        }
    }

    void flush(int flags = 0) {
        if (!output_.empty()) {
            const long sent = ::send(socket_, output_.data(), output_.size(), flags);
            writeAll(socket_, std::string_view(output_).substr(checked(sent, "send")));
            output_.clear();
        }
    }

    // Reads once and hands over every whole frame. False means that the peer has gone.
    bool receive(auto onFrame) {
        const long received = recv(socket_, input_.get() + filled_, capacity_ - filled_, 0);
        if (received <= 0) {
            return false;
        }
        std::string_view unread(input_.get(), filled_ + received);
        while (unread.size() >= frameBytes(unread)) {
            const std::size_t size = frameBytes(unread);
            onFrame(unread.substr(sizeof(Length), size - sizeof(Length)));
            unread.remove_prefix(size);
        }
        keep(unread);
        return true;
    }

private:
    using Length = std::uint32_t;
    using Buffer = char[]; // NOLINT(*-avoid-c-arrays): a vector would touch pages never used
    static constexpr std::size_t batchBytes = std::size_t{64} * 1024;

    static std::size_t frameBytes(std::string_view start) {
        return sizeof(Length) + (start.size() < sizeof(Length) ? 0 : fromBytes<Length>(start));
    }

    // Moves the start of a frame to the front of a buffer that can hold all of it.
    void keep(std::string_view partial) {
        if (frameBytes(partial) > capacity_) {
            capacity_ = frameBytes(partial);
            auto larger = std::make_unique_for_overwrite<Buffer>(capacity_);
            std::ranges::copy(partial, larger.get());
            input_ = std::move(larger);
        } else if (partial.data() != input_.get()) {
            std::ranges::copy(partial, input_.get());
        }
        filled_ = partial.size();
    }

    int socket_;
    std::string output_;
    std::size_t capacity_ = batchBytes;
    std::size_t filled_ = 0;
    std::unique_ptr<Buffer> input_ = std::make_unique_for_overwrite<Buffer>(capacity_);
};

class Poller {
public:
    void add(int socket) const {
        epoll_event event{.events = EPOLLIN, .data = {.fd = socket}};
        checked(epoll_ctl(epoll_, EPOLL_CTL_ADD, socket, &event), "epoll_ctl");
    }

    // Sleeps until sockets are readable, and calls `onReadable` with each.
    void wait(auto onReadable) {
        const int ready = epoll_wait(epoll_, events_.data(), static_cast<int>(events_.size()), -1);
        for (const epoll_event& event : std::span(events_).first(std::max(ready, 0))) {
            onReadable(event.data.fd);
        }
    }

private:
    int epoll_ = static_cast<int>(checked(epoll_create1(0), "epoll_create1"));
    std::array<epoll_event, 256> events_{};
};

// An IPv4 address in the shape that the socket calls want.
class SocketAddress {
public:
    explicit SocketAddress(const std::string& hostPort) {
        const std::size_t colon = hostPort.find(':');
        address_.sin_family = AF_INET;
        address_.sin_addr.s_addr = inet_addr(hostPort.substr(0, colon).c_str());
        address_.sin_port = htons(std::stoi(hostPort.substr(colon + 1)));
    }

    int dial() {
        const int socket = open();
        checked(connect(socket, generic(), sizeof address_), "connect");
        return socket;
    }

    // Afterwards, port() is the one that the system chose.
    int listen() {
        const int socket = open();
        socklen_t size = sizeof address_;
        checked(bind(socket, generic(), size), "bind");
        checked(::listen(socket, SOMAXCONN), "listen");
        checked(getsockname(socket, generic(), &size), "getsockname");
        return socket;
    }

    int port() const { return ntohs(address_.sin_port); }

private:
    static int open() {
        return static_cast<int>(checked(socket(AF_INET, SOCK_STREAM, 0), "socket"));
    }
    sockaddr* generic() { return reinterpret_cast<sockaddr*>(&address_); }

    sockaddr_in address_{};
};

} // namespace bench
