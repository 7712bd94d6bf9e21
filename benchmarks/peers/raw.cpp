// Raw sockets with epoll, one thread on each side: the floor. There is no serializer, dispatch,
// request id or timeout, and everything that one read yields is answered by one write.
#include <filesystem>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>

#include <fcntl.h>

#include "harness/measure.hpp"
#include "harness/program.hpp"
#include "harness/scenarios.hpp"
#include "peers/sockets.hpp"

namespace bench {
namespace {

using Connections = std::unordered_map<int, Connection>; // by socket

Connection& adopt(int socket, Connections& connections, const Poller& poller) {
    poller.add(socket);
    return connections.try_emplace(socket, socket).first->second;
}

void serveFrames(const Options& options, auto onFrame) {
    SocketAddress address(options.host + ":0");
    const int listener = address.listen();
    Connections connections;
    Poller poller;
    poller.add(listener);
    const auto onReadable = [&](int socket) {
        if (socket == listener) {
            const long accepted = checked(accept(listener, nullptr, nullptr), "accept");
            adopt(static_cast<int>(accepted), connections, poller);
            return;
        }
        Connection& client = connections.at(socket);
        if (client.receive([&](std::string_view frame) { onFrame(client, frame); })) {
            client.flush();
        } else {
            connections.erase(socket);
        }
    };
    serve(options, options.host + ":" + std::to_string(address.port()), [&] {
        while (true) {
            poller.wait(onReadable);
        }
    });
}

void expectOpen(bool isOpen) {
    if (!isOpen) {
        throw std::runtime_error("the server has closed the connection");
    }
}

void serveAsks(const Options& options) {
    serveFrames(options, [](Connection& client, std::string_view frame) {
        client.send(bytesOf(answerTo(frame)));
    });
}

void ask(const Options& options) {
    const std::string payload = makePayload(options.bytes);
    Batch batch(options, digest(payload));
    Connections connections;
    Poller poller;
    for (Count i = 0; i < options.connections; ++i) {
        adopt(SocketAddress(options.connect).dial(), connections, poller);
    }
    measure(batch, [&] {
        Count unanswered = batch.count();
        for (Count left = batch.window(); left > 0;) {
            for (auto each = connections.begin(); each != connections.end() && left > 0; ++each) {
                each->second.send(bytesOf(batch.next()), payload);
                --left;
            }
        }
        for (auto& [socket, server] : connections) {
            server.flush();
        }
        while (unanswered > 0) {
            poller.wait([&](int socket) {
                Connection& server = connections.at(socket);
                expectOpen(server.receive([&](std::string_view reply) {
                    --unanswered;
                    if (batch.complete(fromBytes<Count>(reply))) {
                        server.send(bytesOf(batch.next()), payload);
                    }
                }));
                server.flush();
            });
        }
    });
}

// An empty frame asks for the sum so far.
void serveStream(const Options& options) {
    Count sum = 0;
    serveFrames(options, [&](Connection& client, std::string_view frame) {
        if (frame.empty()) {
            client.send(bytesOf(std::exchange(sum, 0)));
        } else {
            sum += answerTo(frame);
        }
    });
}

void stream(const Options& options) {
    const std::string payload = makePayload(options.bytes);
    Batch batch(options, digest(payload));
    Connection server(SocketAddress(options.connect).dial());
    measure(batch, [&] {
        Count unsettled = batch.sendShare(0, [&](Pair pair) {
            server.send(bytesOf(pair), payload);
            if (options.rate > 0) {
                server.flush(); // no other message is coming soon
            }
        });
        server.send({});
        server.flush();
        while (unsettled > 0) {
            expectOpen(server.receive([&](std::string_view sum) {
                batch.settle(fromBytes<Count>(sum), std::exchange(unsettled, 0));
            }));
        }
    });
}

void copyBytes(int from, int to, Count bytes) {
    static std::string buffer(std::size_t{256} * 1024, '\0');
    while (bytes > 0) {
        const long got = checked(read(from, buffer.data(), buffer.size()), "read");
        expectOpen(got > 0);
        writeAll(to, std::string_view(buffer).substr(0, got));
        bytes -= got;
    }
}

int openFile(const std::filesystem::path& path, int flags) {
    return static_cast<int>(checked(open(path.c_str(), flags, 0600), path.c_str()));
}

// Any frame asks for the file, whose size both sides know.
void serveFile(const Options& options) {
    const std::filesystem::path path = makeServedFile(options);
    serveFrames(options, [&](Connection& client, std::string_view /*frame*/) {
        const int file = openFile(path, O_RDONLY);
        copyBytes(file, client.socket(), options.bytes);
        close(file);
    });
}

void download(const Options& options) {
    Connection server(SocketAddress(options.connect).dial());
    measureDownloads(options, [&](const std::filesystem::path& path) {
        server.send({});
        server.flush();
        const int file = openFile(path, O_WRONLY | O_CREAT | O_TRUNC);
        copyBytes(server.socket(), file, options.bytes);
        close(file);
    });
}

} // namespace

Workloads workloads() {
    return {{"ask", {ask, serveAsks}},
            {"stream", {stream, serveStream}},
            {"download", {download, serveFile}}};
}

} // namespace bench
