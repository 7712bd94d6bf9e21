// Cap'n Proto's two-party RPC, on one event loop in each process. Requests get a size hint, so that
// each is built in a single segment.
#include <deque>
#include <string>
#include <string_view>

#include <capnp/rpc-twoparty.h>
#include <kj/async-io.h>

#include "adder.capnp.h"
#include "harness/measure.hpp"
#include "harness/program.hpp"

namespace bench {
namespace {

class AdderServer final : public Adder::Server { // NOLINT(*-virtual-class-destructor): KJ's way
protected:
    kj::Promise<void> add(AddContext context) override {
        const auto request = context.getParams();
        const auto payload = request.getPayload().asChars();
        const Count sum = answer({.a = request.getA(), .b = request.getB()},
                                 digest({payload.begin(), payload.size()}));
        context.getResults(capnp::MessageSize{.wordCount = 2, .capCount = 0}).setSum(sum);
        return kj::READY_NOW;
    }
};

kj::Own<kj::NetworkAddress> resolve(kj::AsyncIoContext& io, const std::string& address) {
    return io.provider->getNetwork().parseAddress(address.c_str()).wait(io.waitScope);
}

void serveAsks(const Options& options) {
    kj::AsyncIoContext io = kj::setupAsyncIo();
    auto listener = resolve(io, options.host)->listen();
    capnp::TwoPartyServer server(kj::heap<AdderServer>());
    serve(options, options.host + ":" + std::to_string(listener->getPort()),
          [&] { server.listen(*listener).wait(io.waitScope); });
}

struct Connection {
    explicit Connection(kj::Own<kj::AsyncIoStream> connected) : stream(kj::mv(connected)) {}

    kj::Own<kj::AsyncIoStream> stream;
    capnp::TwoPartyClient client{*stream};
    Adder::Client adder = client.bootstrap().castAs<Adder>();
};

kj::Promise<void> keepAsking(Adder::Client& adder, Batch& batch, capnp::Data::Reader payload) {
    const Pair pair = batch.next();
    auto request = adder.addRequest(
        capnp::MessageSize{.wordCount = (payload.size() / sizeof(capnp::word)) + 8, .capCount = 0});
    request.setA(pair.a);
    request.setB(pair.b);
    request.setPayload(payload);
    return request.send().then([&adder, &batch, payload](auto reply) -> kj::Promise<void> {
        if (batch.complete(reply.getSum())) {
            return keepAsking(adder, batch, payload);
        }
        return kj::READY_NOW;
    });
}

void ask(const Options& options) {
    const std::string payload = makePayload(options.bytes);
    const capnp::Data::Reader data = kj::arrayPtr(payload.data(), payload.size()).asBytes();
    Batch batch(options, digest(payload));
    kj::AsyncIoContext io = kj::setupAsyncIo();
    std::deque<Connection> connections;
    for (Count i = 0; i < options.connections; ++i) {
        connections.emplace_back(resolve(io, options.connect)->connect().wait(io.waitScope));
    }
    measure(batch, [&] {
        auto lanes = kj::heapArrayBuilder<kj::Promise<void>>(batch.window());
        for (Count lane = 0; lane < batch.window(); ++lane) {
            lanes.add(keepAsking(connections[lane % options.connections].adder, batch, data));
        }
        kj::joinPromises(lanes.finish()).wait(io.waitScope);
    });
}

} // namespace

Workloads workloads() {
    return {{"ask", {ask, serveAsks}}};
}

} // namespace bench
