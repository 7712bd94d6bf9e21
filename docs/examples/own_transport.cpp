// A transport of your own: this one wraps TCP, and shows a function every byte that it reads.
#include <functional>
#include <iostream>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include <missive/missive.hpp>

using Tap = std::function<void(missive::Bytes)>;

class TappedStream : public missive::Stream {
public:
    TappedStream(std::unique_ptr<Stream> inner, Tap tap)
        : inner_(std::move(inner)), tap_(std::move(tap)) {}

    // The env keeps the stream and the buffer until the callback has run.
    void read(std::span<std::byte> into, Transferred done) override {
        inner_->read(into,
                     [this, into, done = std::move(done)](missive::Result<std::size_t> count) {
                         tap_(into.first(count.value_or(0)));
                         done(std::move(count));
                     });
    }
    void write(std::span<const missive::Bytes> pieces, Transferred done) override {
        inner_->write(pieces, std::move(done));
    }
    void open(Opened done) override { inner_->open(std::move(done)); }
    void close() override { inner_->close(); }
    bool isSameHost() const override { return inner_->isSameHost(); }
    std::string remoteName() const override { return inner_->remoteName(); }

private:
    std::unique_ptr<Stream> inner_;
    Tap tap_;
};

// It taps the connections that it dials. Those that it accepts are left as they are.
struct TappedTcp {
    Tap tap;
    missive::TcpTransport tcp{};

    std::unique_ptr<missive::Listener> listen(const missive::IoExecutor& executor,
                                              const missive::RpcAddress& address,
                                              const missive::RpcEnvConfig& config) {
        return tcp.listen(executor, address, config);
    }
    std::unique_ptr<missive::Stream> dial(const missive::IoExecutor& executor,
                                          const missive::RpcAddress& address) {
        return std::make_unique<TappedStream>(tcp.dial(executor, address), tap);
    }
};
static_assert(missive::Transport<TappedTcp>);

struct Whisper {
    static constexpr auto wireName = "example.Whisper";
    using Reply = std::string;
};
using OracleApi = missive::Protocol<Whisper>;

struct Oracle : missive::RpcEndpoint<OracleApi> {
    std::string receive(Whisper /*request*/) const { return "swordfish"; }
};

int main() {
    const missive::RpcEnv server({.port = 0});
    server.setupEndpoint<Oracle>("oracle");

    std::string overheard;
    {
        const missive::BasicRpcEnv<missive::CerealSerializer, TappedTcp> client(
            missive::RpcEnvConfig(),
            {[&](missive::Bytes bytes) { overheard += missive::asText(bytes); }});
        const auto oracle = client.setupEndpointRef<OracleApi>(server.address(), "oracle");
        std::cout << "the oracle says " << oracle.askSync(Whisper{}) << '\n';
    }
    std::cout << "the tap "
              << (overheard.find("swordfish") != std::string::npos ? "heard" : "missed") << " it\n";
}
