// Rig: a server and a client with their serializer and transport erased, so that a case is compiled
// once and run over local refs and over every pairing of the two. rig_test.cpp defines it.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "support/actor.hpp"
#include "support/any_transport.hpp"
#include "support/versions.hpp"

namespace support::wired {

using namespace missive;
using namespace std::chrono_literals;

// The file that brings OpenSSL adds to these, if it is built.
std::map<std::string, std::function<AnyTransport()>>& transports();

class Env : public Reports {
public:
    virtual ~Env() = default;

    virtual ActorRef setUp(const std::string& name, Script script = {}) = 0;
    virtual ActorRef spawn(Script script = {}) = 0;
    virtual void setUpOldBuild(const std::string& name) = 0;

    virtual Future<ServiceRef> lookUp(const RpcAddress& address, const std::string& name) = 0;
    virtual ServiceRef lazyRef(const RpcAddress& address, const std::string& name) = 0;
    virtual RpcEndpointRef<v2::Api> newBuildRef(const RpcAddress& address,
                                                const std::string& name) = 0;

    virtual Peer peer() const = 0;
    virtual Metrics metrics() const = 0;
    virtual void stop(const ServiceRef& ref) = 0;
    virtual void startAccepting() = 0;
    virtual void shutdown() = 0;
    virtual void awaitTermination() = 0;

    RpcAddress address() const { return peer().address.value(); }
};

struct Wiring {
    AnyTransport transport;
    bool usesJson = false;
    bool isLocal = false; // the client is the server itself

    std::shared_ptr<Env> makeEnv(RpcEnvConfig config = {}) const;
};

// These make doctest run the calling case once for each wiring.
Wiring eachWiring();
Wiring eachRemoteWiring();

struct Setting {
    Script script{};
    RpcEnvConfig server{};
    std::optional<RpcEnvConfig> client{}; // by default the server's, in client mode
};

// A server with an actor named "service", and a client that has looked it up.
struct Rig {
    explicit Rig(Wiring chosen, const Setting& setting = {});

    // Waits until the actor's mailbox has been given that many messages.
    void awaitAccepted(std::size_t count) const;

    // Ends the server, and starts another at its address.
    void restartServer();

    Wiring wiring;
    Script script;
    std::shared_ptr<Env> server;
    std::shared_ptr<Env> client;
    ActorRef actor; // the server's own ref
    ServiceRef ref; // the client's
};

} // namespace support::wired
