// gRPC's unary calls through its asynchronous API, with one completion queue in each process.
// Channels, stubs and the request are reused.
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <grpcpp/grpcpp.h>

#include "adder.grpc.pb.h"
#include "harness/measure.hpp"
#include "harness/program.hpp"

namespace bench {
namespace {

// Waits for an operation to end, and returns the object that it was tagged with.
template <class Tag>
Tag& nextFinished(grpc::CompletionQueue& queue) {
    void* tag = nullptr;
    bool succeeded = false;
    queue.Next(&tag, &succeeded);
    return *static_cast<Tag*>(tag);
}

// Serves one call after another.
class Slot {
public:
    void accept(wire::Adder::AsyncService& service, grpc::ServerCompletionQueue& queue) {
        Call& call = call_.emplace();
        isAnswered_ = false;
        service.RequestAdd(&call.context, &request_, &call.writer, &queue, &queue, this);
    }

    void proceed(wire::Adder::AsyncService& service, grpc::ServerCompletionQueue& queue) {
        if (isAnswered_ || !call_) {
            accept(service, queue);
            return;
        }
        reply_.set_sum(answer({.a = request_.a(), .b = request_.b()}, digest(request_.payload())));
        isAnswered_ = true;
        call_->writer.Finish(reply_, grpc::Status::OK, this);
    }

private:
    struct Call {
        Call() : writer(&context) {}
        grpc::ServerContext context;
        grpc::ServerAsyncResponseWriter<wire::AddReply> writer;
    };

    std::optional<Call> call_;
    wire::AddRequest request_;
    wire::AddReply reply_;
    bool isAnswered_ = false;
};

void serveAsks(const Options& options) {
    wire::Adder::AsyncService service;
    int port = 0;
    grpc::ServerBuilder builder;
    builder.AddListeningPort(options.host + ":0", grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(&service);
    const auto queue = builder.AddCompletionQueue();
    const auto server = builder.BuildAndStart();
    std::vector<Slot> slots(2 * options.inFlight); // a call never waits for a slot to come free
    for (Slot& slot : slots) {
        slot.accept(service, *queue);
    }
    serve(options, options.host + ":" + std::to_string(port), [&] {
        while (true) {
            nextFinished<Slot>(*queue).proceed(service, *queue);
        }
    });
}

// Makes one call after another.
class Lane {
public:
    void call(wire::Adder::Stub& stub, const wire::AddRequest& request,
              grpc::CompletionQueue& queue) {
        reader_.reset(); // lives in the memory of the context that is about to go
        reader_ = stub.AsyncAdd(&context_.emplace(), request, &queue);
        reader_->Finish(&reply_, &status_, this);
    }

    Count reply() const {
        if (!status_.ok()) {
            throw std::runtime_error(status_.error_message());
        }
        return reply_.sum();
    }

private:
    std::optional<grpc::ClientContext> context_;
    std::unique_ptr<grpc::ClientAsyncResponseReader<wire::AddReply>> reader_;
    wire::AddReply reply_;
    grpc::Status status_;
};

std::unique_ptr<wire::Adder::Stub> connect(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1); // or channels share one connection
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    return wire::Adder::NewStub(grpc::CreateCustomChannel(
        "ipv4:" + address, grpc::InsecureChannelCredentials(), arguments));
}

void ask(const Options& options) {
    wire::AddRequest request;
    request.set_payload(makePayload(options.bytes));
    Batch batch(options, digest(request.payload()));
    std::vector<std::unique_ptr<wire::Adder::Stub>> stubs(options.connections);
    for (auto& stub : stubs) {
        stub = connect(options.connect);
    }
    grpc::CompletionQueue queue;
    std::vector<Lane> lanes(options.inFlight);
    const auto askNext = [&](Lane& lane) {
        const Pair pair = batch.next();
        request.set_a(pair.a);
        request.set_b(pair.b);
        lane.call(*stubs[(&lane - lanes.data()) % options.connections], request, queue);
    };
    measure(batch, [&] {
        for (Count lane = 0; lane < batch.window(); ++lane) {
            askNext(lanes[lane]);
        }
        for (Count left = batch.count(); left > 0; --left) {
            if (Lane& lane = nextFinished<Lane>(queue); batch.complete(lane.reply())) {
                askNext(lane);
            }
        }
    });
}

} // namespace

Workloads workloads() {
    return {{"ask", {ask, serveAsks}}};
}

} // namespace bench
