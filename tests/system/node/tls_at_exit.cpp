// TLS envs in globals still connect and deliver while the process exits. Status 0 says so.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>
#include <utility>

#include <openssl/ssl.h>

#include <missive/missive.hpp>
#include <missive/tls.hpp>

namespace {

using namespace missive;
using TlsEnv = BasicRpcEnv<CerealSerializer, TlsTransport>;

struct Farewell {
    static constexpr auto wireName = "test.Farewell";
    void serialize(auto& /*ar*/) {}
};
using Api = Protocol<Farewell>;

std::atomic<int> farewells{0};

struct Host : RpcEndpoint<Api> {
    static void receive(Farewell /*farewell*/) { ++farewells; }
};

struct Guest : RpcEndpoint<Protocol<>> {
    explicit Guest(RpcEndpointRef<Api> given) : host(std::move(given)) {}
    void onStop() const { host.send(Farewell{}); }
    RpcEndpointRef<Api> host;
};

// Destroyed after the envs below.
const struct Verdict {
    ~Verdict() {
        if (farewells != 2) {
            static_cast<void>(std::fputs("a message sent during the exit was lost\n", stderr));
            std::_Exit(EXIT_FAILURE);
        }
    }
} verdict;

std::unique_ptr<TlsEnv> server;
std::unique_ptr<TlsEnv> connected;
std::unique_ptr<TlsEnv> unconnected;

} // namespace

int main() {
    OPENSSL_init_ssl(0, nullptr); // as an application that uses OpenSSL itself would
    const TlsTransport tls({.secret = std::string(32, 's')});
    server = std::make_unique<TlsEnv>(RpcEnvConfig{.port = 0}, tls);
    server->setupEndpoint<Host>("host");
    connected = std::make_unique<TlsEnv>(RpcEnvConfig(), tls);
    connected->spawn<Guest>(connected->setupEndpointRef<Api>(server->address(), "host"));
    unconnected = std::make_unique<TlsEnv>(RpcEnvConfig(), tls);
    unconnected->spawn<Guest>(unconnected->lazyEndpointRef<Api>(server->address(), "host"));
}
