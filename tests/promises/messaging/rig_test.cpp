// The one file of the rig that compiles the envs and the serializers.
#include "support/rig.hpp"

#include <missive/json.hpp>
#include <missive/unix.hpp>

#include "support/temp_dir.hpp"

namespace support::wired {
namespace {

template <Serializer S>
class EnvWith final : public Env {
public:
    EnvWith(RpcEnvConfig config, AnyTransport transport)
        : env_(hookedInto(std::move(config)), std::move(transport)) {}

    ActorRef setUp(const std::string& name, Script script) override {
        return env_.template setupEndpoint<Actor>(name, std::move(script));
    }
    ActorRef spawn(Script script) override { return env_.template spawn<Actor>(std::move(script)); }
    void setUpOldBuild(const std::string& name) override {
        env_.template setupEndpoint<v1::Worker>(name);
    }

    Future<ServiceRef> lookUp(const RpcAddress& address, const std::string& name) override {
        return env_.template asyncSetupEndpointRef<ServiceApi>(address, name);
    }
    ServiceRef lazyRef(const RpcAddress& address, const std::string& name) override {
        return env_.template lazyEndpointRef<ServiceApi>(address, name);
    }
    RpcEndpointRef<v2::Api> newBuildRef(const RpcAddress& address,
                                        const std::string& name) override {
        return env_.template lazyEndpointRef<v2::Api>(address, name);
    }

    Peer peer() const override { return env_.peer(); }
    Metrics metrics() const override { return env_.metrics(); }
    void stop(const ServiceRef& ref) override { env_.stop(ref); }
    void startAccepting() override { env_.startAccepting(); }
    void shutdown() override { env_.shutdown(); }
    void awaitTermination() override { env_.awaitTermination(); }

private:
    BasicRpcEnv<S, AnyTransport> env_;
};

RpcEnvConfig listening(RpcEnvConfig config) {
    config.port = 0;
    return config;
}

} // namespace

std::map<std::string, std::function<AnyTransport()>>& transports() {
    static std::map<std::string, std::function<AnyTransport()>> all{
        {"TCP", [] { return AnyTransport(TcpTransport()); }},
#ifndef _WIN32
        {"Unix",
         [] {
             const auto directory = std::make_shared<TempDir>();
             return AnyTransport(UnixTransport({.directory = directory->path().string()}),
                                 directory);
         }},
#endif
    };
    return all;
}

std::shared_ptr<Env> Wiring::makeEnv(RpcEnvConfig config) const {
    if (usesJson) {
        return std::make_shared<EnvWith<JsonSerializer>>(std::move(config), transport);
    }
    return std::make_shared<EnvWith<CerealSerializer>>(std::move(config), transport);
}

Wiring eachRemoteWiring() {
    Wiring chosen;
    for (const auto& [name, makeTransport] : transports()) {
        for (const bool usesJson : {false, true}) {
            SUBCASE((name + (usesJson ? ", JSON" : ", cereal")).c_str()) {
                chosen = {makeTransport(), usesJson};
            }
        }
    }
    return chosen;
}

Wiring eachWiring() {
    SUBCASE("local") {
        return {.transport = transports().at("TCP")(), .isLocal = true};
    }
    return eachRemoteWiring();
}

Rig::Rig(Wiring chosen, const Setting& setting)
    : wiring(std::move(chosen)), script(setting.script),
      server(wiring.makeEnv(listening(setting.server))),
      client(wiring.isLocal ? server : wiring.makeEnv(setting.client.value_or(setting.server))),
      actor(server->setUp("service", script)),
      ref(client->lookUp(server->address(), "service").get()) {}

void Rig::awaitAccepted(std::size_t count) const {
    eventually([&] { return acceptedBy("service", server->metrics()) >= count; });
}

void Rig::restartServer() {
    const int port = server->address().port;
    server = nullptr;
    eventually([&] { return client->metrics().connections == 0; });
    server = wiring.makeEnv({.port = port});
    actor = server->setUp("service", script);
}

TEST_CASE("a ref to the env's own address uses no connection, and any other ref uses one") {
    const Rig rig(eachWiring());
    catchUp(rig.ref);
    catchUp(rig.client->lookUp(rig.server->address(), "service").get());
    CHECK(rig.client->metrics().connections == (rig.wiring.isLocal ? 0 : 1));
}

} // namespace support::wired
