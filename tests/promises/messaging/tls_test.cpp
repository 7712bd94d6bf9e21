// Adds TLS to the rig, and checks that a peer who fails it stays unseen.
#include "support/rig.hpp"

#include <missive/transport/tls_transport.hpp>

#include "support/certificates.hpp"

namespace support::wired::tls {

constexpr auto secret = "correct-0123456789abcdef0123456789abcdef";
constexpr auto otherSecret = "mistaken-fedcba9876543210fedcba987654321";

AnyTransport secured(const TlsOptions& options) {
    return AnyTransport(TlsTransport(options));
}

const bool isInTheSuite =
    transports().emplace("TLS", [] { return secured({.secret = secret}); }).second;

TEST_CASE("envs with certificates from one authority talk both ways") {
    Authority authority;
    const Rig rig({secured(authority.issue())});
    rig.ref.askSync(Swap{rig.client->spawn()});
    CHECK(rig.actor.askSync(Swap{}).askSync(Echo{"back"}) == "back");
}

TEST_CASE("a failed authentication gives AuthFailed, no message, no event and no secret") {
    Authority ours;
    Authority theirs("another authority");
    const AnyTransport plain = transports().at("TCP")();
    Wiring listener{secured({.secret = secret})};
    Wiring dialler = listener;
    SUBCASE("a wrong secret") {
        dialler = {secured({.secret = otherSecret})};
    }
    SUBCASE("a secret on one side only") {
        dialler = {secured(ours.issue())};
    }
    SUBCASE("a plain dialler") {
        dialler = {plain};
    }
    SUBCASE("a plain listener") {
        listener = {plain};
    }
    SUBCASE("an expired certificate") {
        listener = {secured(ours.issue())};
        dialler = {secured(ours.issue({.validForDays = -1}))};
    }
    SUBCASE("a foreign certificate") {
        listener = {secured(ours.issue())};
        TlsOptions foreign = theirs.issue();
        foreign.caFile = ours.caFile();
        dialler = {secured(foreign)};
    }
    SUBCASE("a certificate for another host") {
        listener = {secured(ours.issue({.names = "DNS:elsewhere.invalid"}))};
        dialler = {secured(ours.issue())};
    }

    const Diary seen;
    const Script script{.diary = seen, .onNetwork = [=](const std::string& event, const Peer&) {
                            seen.add(event);
                        }};
    const auto server = listener.makeEnv({.port = 0});
    const auto client = dialler.makeEnv();
    const std::array<ActorRef, 2> witnesses{server->setUp("service", script),
                                            client->spawn(script)};

    client->lazyRef(server->address(), "service").send(Note{"smuggled"});
    const RpcError error =
        checkFails(client->lookUp(server->address(), "service"), Errc::AuthFailed);
    checkError(client->deadLetters.first().reason, Errc::AuthFailed);
    server->awaitLine("dropped the connection");
    for (const ActorRef& witness : witnesses) {
        catchUp(witness);
    }
    CHECK(seen.text() == "");
    const std::string said = error.what() + server->log.text() + client->log.text();
    CHECK(!mentions(said, secret));
    CHECK(!mentions(said, otherSecret));
}

} // namespace support::wired::tls
