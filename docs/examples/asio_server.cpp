// missive inside an Asio server: sockets and endpoints share one io_context, and one thread.
// The server numbers the lines that it is sent, by asking an endpoint.

// Asio 1.22 does not know that newer versions of clang have coroutines.
#define ASIO_HAS_CO_AWAIT 1
#define ASIO_HAS_STD_COROUTINE 1

#include <exception>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include <asio.hpp>
#include <missive/asio.hpp>

using asio::use_awaitable;
using asio::ip::tcp;

struct Record {
    using Reply = int;
    std::string line;
};
using LedgerApi = missive::Protocol<Record>;

struct Ledger : missive::RpcEndpoint<LedgerApi> {
    int lines = 0;
    int receive(const Record& /*record*/) { return ++lines; }
};

asio::awaitable<std::string> readLine(tcp::socket& socket) {
    std::string line;
    co_await asio::async_read_until(socket, asio::dynamic_buffer(line, 1024), '\n', use_awaitable);
    co_return line;
}

asio::awaitable<void> serve(tcp::acceptor& acceptor, missive::RpcEndpointRef<LedgerApi> ledger) {
    for (;;) {
        tcp::socket socket = co_await acceptor.async_accept(use_awaitable);
        Record record;
        record.line = co_await readLine(socket);
        const int number = co_await missive::asyncAsk(ledger, record, use_awaitable);
        const std::string answer = std::to_string(number) + ": " + record.line;
        co_await asio::async_write(socket, asio::buffer(answer), use_awaitable);
    }
}

asio::awaitable<void> visit(tcp::endpoint server, std::vector<std::string> lines) {
    for (const std::string& line : lines) {
        tcp::socket socket(co_await asio::this_coro::executor);
        co_await socket.async_connect(server, use_awaitable);
        co_await asio::async_write(socket, asio::buffer(line), use_awaitable);
        std::cout << co_await readLine(socket);
    }
}

int main() {
    asio::io_context io;
    const missive::RpcEnv env(missive::runOn(io.get_executor())); // starts no threads
    tcp::acceptor acceptor(io, {asio::ip::address_v4::loopback(), 0});

    asio::co_spawn(io, serve(acceptor, env.spawn<Ledger>()), asio::detached);
    asio::co_spawn(io, visit(acceptor.local_endpoint(), {"hello\n", "again\n"}),
                   [&](const std::exception_ptr& /*error*/) {
                       acceptor.close();
                       env.shutdown();
                   });
    io.run(); // returns once the env has shut down
}
