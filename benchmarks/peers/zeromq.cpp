// ZeroMQ between two DEALER sockets, its quickest two-way pattern, since it needs no routing frame.
// It carries bare bytes: there is no serializer, dispatch, request id or timeout.
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include <zmq.hpp>

#include "harness/measure.hpp"
#include "harness/program.hpp"
#include "peers/bare_message.hpp"

namespace bench {
namespace {

class Dealer {
public:
    explicit Dealer(const Options& options) {
        // The default of 1,000 stalls a stream needlessly often.
        constexpr int highWaterMark = 100'000;
        socket_.set(zmq::sockopt::sndhwm, highWaterMark);
        socket_.set(zmq::sockopt::rcvhwm, highWaterMark);
        if (options.serve) {
            socket_.bind("tcp://" + options.host + ":*");
        } else {
            socket_.connect(options.connect);
        }
    }

    std::string address() const { return socket_.get(zmq::sockopt::last_endpoint); }

    void send(std::string_view bytes) { socket_.send(zmq::buffer(bytes)); }

    // A small message is one part. A large payload follows as a second part, with no copy.
    void send(Pair pair, std::string& payload) {
        if (payload.size() >= zeroCopyBytes) {
            socket_.send(zmq::buffer(bytesOf(pair)), zmq::send_flags::sndmore);
            socket_.send(zmq::message_t(payload.data(), payload.size(), nullptr, nullptr),
                         zmq::send_flags::none);
            return;
        }
        zmq::message_t message(sizeof pair + payload.size());
        bytesOf(pair).copy(message.data<char>(), sizeof pair);
        payload.copy(message.data<char>() + sizeof pair, payload.size());
        socket_.send(message, zmq::send_flags::none);
    }

    // Valid until the next call.
    std::string_view receive() {
        std::ignore = socket_.recv(part_);
        return part_.to_string_view();
    }

    // Reads the rest of the message that began with `first`.
    Count answerFrom(std::string_view first) {
        const Count partial = answerTo(first);
        return part_.more() ? partial + digest(receive()) : partial;
    }

private:
    static constexpr std::size_t zeroCopyBytes = 8192;

    zmq::context_t context_;
    zmq::socket_t socket_{context_, zmq::socket_type::dealer};
    zmq::message_t part_;
};

void serveAsks(const Options& options) {
    Dealer client(options);
    serve(options, client.address(), [&] {
        while (true) {
            client.send(bytesOf(client.answerFrom(client.receive())));
        }
    });
}

void ask(const Options& options) {
    std::string payload = makePayload(options.bytes);
    Batch batch(options, digest(payload));
    Dealer server(options);
    measure(batch, [&] {
        for (Count left = batch.window(); left > 0; --left) {
            server.send(batch.next(), payload);
        }
        for (Count left = batch.count(); left > 0; --left) {
            if (batch.complete(fromBytes<Count>(server.receive()))) {
                server.send(batch.next(), payload);
            }
        }
    });
}

// An empty message asks for the sum so far.
void serveStream(const Options& options) {
    Dealer client(options);
    serve(options, client.address(), [&] {
        for (Count sum = 0;;) {
            if (const std::string_view first = client.receive(); first.empty()) {
                client.send(bytesOf(std::exchange(sum, 0)));
            } else {
                sum += client.answerFrom(first);
            }
        }
    });
}

void stream(const Options& options) {
    std::string payload = makePayload(options.bytes);
    Batch batch(options, digest(payload));
    Dealer server(options);
    measure(batch, [&] {
        const Count sent = batch.sendShare(0, [&](Pair pair) { server.send(pair, payload); });
        server.send({});
        batch.settle(fromBytes<Count>(server.receive()), sent);
    });
}

} // namespace

Workloads workloads() {
    return {{"ask", {ask, serveAsks}}, {"stream", {stream, serveStream}}};
}

} // namespace bench
