#include <missive/transport/tls_transport.hpp>

#include <string>
#include <string_view>
#include <vector>

#include <doctest/doctest.h>

#include "support/certificates.hpp"
#include "unit/transport/stream_contract.hpp"

namespace tls_transport_test {

using namespace streams;
using missive::TcpTransport;
using missive::TlsOptions;
using missive::TlsTransport;
using support::Authority;

const char* const secret = "3f1c9a7e5b2d4f608192a3b4c5d6e7f8";
const char* const otherSecret = "3f1c9a7e5b2d4f608192a3b4c5d6e7f9";

struct Verdicts {
    std::string client;
    std::string server;
};

struct TlsDriver : StreamDriver {
    Authority authority;

    // What each side makes of the other, by the end of a first exchange.
    Verdicts meet(TlsOptions client, const TlsOptions& server,
                  const std::string& host = "127.0.0.1") {
        client.tcp.resolver = [](const std::string&) {
            return std::vector<std::string>{"127.0.0.1"};
        };
        const auto link = startLink(TlsTransport(client), *listen(TlsTransport(server)), host);
        Verdicts verdicts{describe(await(link->clientOpen)), ""};
        if (verdicts.client == "ok") {
            write(*link->client, "hello");
            Pending<std::size_t> answer;
            std::byte room{};
            link->client->read({&room, 1}, answer.callback());
            while (!answer.outcome && !link->serverOpen.outcome) {
                step();
            }
            if (link->serverOpen.outcome && link->serverOpen.outcome->has_value()) {
                write(*link->server, "!");
            }
            verdicts.client = describe(await(answer));
            if (verdicts.client != "ok") {
                CHECK(describe(write(*link->client, "again")) == verdicts.client);
            }
        }
        link->client->close();
        verdicts.server = describe(await(link->serverOpen));
        CHECK((verdicts.client + verdicts.server).find("3f1c9a7e") == std::string::npos);
        return verdicts;
    }

    // A plain client sends `greeting`. Returns the answer, and what the server makes of it.
    Verdicts greetByHand(const TlsOptions& server, std::string_view greeting) {
        const auto link = startLink(TcpTransport(), *listen(TlsTransport(server)));
        await(link->clientOpen);
        write(*link->client, greeting);
        std::string answer;
        for (std::string more; !(more = *read(*link->client)).empty();) {
            answer += more;
        }
        link->client->close();
        return {answer, describe(await(link->serverOpen))};
    }
};

void checkAccepted(const Verdicts& verdicts) {
    CHECK(verdicts.client == "ok");
    CHECK(verdicts.server == "ok");
}

void checkRefused(const Verdicts& verdicts, std::string_view client, std::string_view server) {
    checkError(verdicts.client, Errc::AuthFailed, client);
    checkError(verdicts.server, Errc::AuthFailed, server);
}

void checkInvalid(const TlsOptions& options, std::string_view cause) {
    const std::string outcome = describeThrow([&] { const TlsTransport transport(options); });
    checkError(outcome, Errc::InvalidConfig, cause);
    CHECK(outcome.find("3f1c9a7e") == std::string::npos);
}

// The first flight of a client that OpenSSL drives directly.
std::string clientHelloUpTo(int version) {
    asio::ssl::context context(asio::ssl::context::tls_client);
    SSL_CTX_set_max_proto_version(context.native_handle(), version);
    const std::shared_ptr<SSL> ssl(SSL_new(context.native_handle()), SSL_free);
    SSL_set_bio(ssl.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_connect(ssl.get());
    std::string hello(BIO_ctrl_pending(SSL_get_wbio(ssl.get())), '\0');
    BIO_read(SSL_get_wbio(ssl.get()), hello.data(), static_cast<int>(hello.size()));
    return hello;
}

TEST_CASE("TLS with a secret keeps the stream contract") {
    checkStreamContract(TlsTransport({.secret = secret}));
}

TEST_CASE_FIXTURE(TlsDriver, "TLS with certificates keeps the stream contract") {
    checkStreamContract(TlsTransport(authority.issue()));
}

TEST_CASE_FIXTURE(TlsDriver,
                  "white space around a secret is ignored, and its length is unlimited") {
    checkAccepted(meet({.secret = " " + std::string(secret) + "\r\n"}, {.secret = secret}));
    const std::string huge(10'000, 's');
    checkAccepted(meet({.secret = huge}, {.secret = huge}));
    checkRefused(meet({.secret = huge + "a"}, {.secret = huge + "b"}), "secret", "secret");
}

TEST_CASE_FIXTURE(TlsDriver, "a wrong secret fails on both sides") {
    checkRefused(meet({.secret = secret}, {.secret = otherSecret}), "different secret",
                 "different secret");
}

TEST_CASE_FIXTURE(TlsDriver, "a secret on one side never falls back to certificates") {
    checkRefused(meet({.secret = secret}, authority.issue()), "shared secret", "certificate");
    checkRefused(meet(authority.issue(), {.secret = secret}), "shared secret", "shared secret");
}

TEST_CASE_FIXTURE(TlsDriver, "a certificate may chain through an intermediate authority") {
    Authority intermediate("intermediate", &authority);
    checkAccepted(meet(intermediate.issue(), authority.issue()));
    checkAccepted(meet(authority.issue(), intermediate.issue()));
}

TEST_CASE_FIXTURE(TlsDriver, "an intermediate authority in caFile admits its own, and no others") {
    Authority ours("ours", &authority);
    Authority sibling("sibling", &authority);
    TlsOptions member = ours.issue();
    member.caFile = ours.ownFile();
    checkAccepted(meet(member, member));
    for (const TlsOptions& outsider : {sibling.issue(), authority.issue()}) {
        checkRefused(meet(outsider, member), "this side's certificate", "was refused");
        checkRefused(meet(member, outsider), "was refused", "this side's certificate");
    }
}

TEST_CASE_FIXTURE(TlsDriver, "a certificate's common name does not stand in for the host's name") {
    for (const char* const names : {"", "IP:127.0.0.1"}) {
        const TlsOptions options = authority.issue({.names = names, .commonName = "db.test"});
        checkRefused(meet(options, options, "db.test"), "subjectAltName",
                     "this side's certificate");
        checkAccepted(meet(options, authority.issue()));
    }
}

TEST_CASE_FIXTURE(TlsDriver, "a wildcard in a certificate stands for exactly one whole label") {
    const TlsOptions options = authority.issue({.names = "DNS:*.a.test,DNS:db*.b.test,DNS:*.test"});
    checkAccepted(meet(options, options, "db.a.test"));
    for (const char* const host : {"a.test", "x.db.a.test", "db1.b.test"}) {
        checkRefused(meet(options, options, host), "mismatch", "this side's certificate");
    }
}

TEST_CASE_FIXTURE(TlsDriver, "a failed handshake leaves no error in the queue of its thread") {
    Authority impostor; // of the same name, so it is the signature that fails, in several layers
    TlsOptions forged = impostor.issue();
    forged.caFile = authority.caFile();
    const auto link = startLink(TlsTransport(forged), *listen(TlsTransport(authority.issue())));
    await(link->clientOpen);
    link->client->close();
    checkError(describe(await(link->serverOpen)), Errc::AuthFailed, "signature");
    CHECK(ERR_peek_error() == 0);
}

TEST_CASE_FIXTURE(TlsDriver, "an expired certificate fails on both sides, whichever holds it") {
    const TlsOptions expired = authority.issue({.validForDays = -1});
    checkRefused(meet(authority.issue(), expired), "expired", "expired");
    checkRefused(meet(expired, authority.issue()), "expired", "expired");
}

TEST_CASE_FIXTURE(TlsDriver, "a foreign certificate fails on both sides, whichever holds it") {
    Authority stranger("stranger");
    TlsOptions foreign = stranger.issue();
    foreign.caFile = authority.caFile();
    checkRefused(meet(authority.issue(), foreign), "issuer", "this side's certificate");
    checkRefused(meet(foreign, authority.issue()), "this side's certificate", "issuer");
}

TEST_CASE_FIXTURE(TlsDriver, "a refused client that only writes is told so too") {
    const auto link = startLink(TlsTransport(authority.issue({.validForDays = -1})),
                                *listen(TlsTransport(authority.issue())));
    REQUIRE(describe(await(link->clientOpen)) == "ok");
    link->server->close();
    await(link->serverOpen);
    Result<std::size_t> written = std::size_t{0};
    for (int attempt = 0; written && attempt < 100'000; ++attempt) {
        written = write(*link->client, "hello");
    }
    checkError(describe(written), Errc::AuthFailed, "this side's certificate");
}

TEST_CASE_FIXTURE(TlsDriver, "a listener's certificate must name the host that was dialled") {
    const TlsOptions server = authority.issue({.names = "DNS:db.test"});
    TlsOptions client = authority.issue({.names = "DNS:anything.test"});
    checkAccepted(meet(client, server, "db.test"));
    checkAccepted(meet(client, server, "db.test."));
    checkRefused(meet(client, server, "web.test"), "mismatch", "this side's certificate");
    checkRefused(meet(client, server, "127.0.0.1"), "IP address mismatch", "certificate");
    client.verifyHostName = false;
    checkAccepted(meet(client, server, "web.test"));
}

TEST_CASE_FIXTURE(TlsDriver,
                  "a host that OpenSSL would take for a wildcard matches no certificate") {
    TlsOptions options = authority.issue({.names = "DNS:db.test"});
    options.tcp.resolver = [](const std::string&) { return std::vector<std::string>{"127.0.0.1"}; };
    const TlsTransport transport(options);
    const auto listener = listen(transport);
    for (const char* host : {"", ".", ".test"}) {
        checkError(tryDial(transport, {host, listener->port()}), Errc::AuthFailed, "host");
    }
}

TEST_CASE_FIXTURE(TlsDriver, "a plain client is answered with an alert, however much it sends") {
    const Verdicts verdicts =
        greetByHand({.secret = secret}, "missive\n" + std::string(30'000, 'x'));
    CHECK(verdicts.client.starts_with('\x15'));
    checkError(verdicts.server, Errc::AuthFailed, "does not speak TLS");
}

TEST_CASE_FIXTURE(TlsDriver, "a plain server gives AuthFailed") {
    const auto link = startLink(TlsTransport({.secret = secret}), *listen(TcpTransport()));
    await(link->serverOpen);
    CHECK(*read(*link->server, 1) == "\x16");
    write(*link->server, "missive\n");
    link->server->close();
    checkError(describe(await(link->clientOpen)), Errc::AuthFailed, "does not speak TLS");
}

TEST_CASE_FIXTURE(TlsDriver, "a server that hangs up in the handshake is Unreachable") {
    const auto link = startLink(TlsTransport({.secret = secret}), *listen(TcpTransport()));
    await(link->serverOpen);
    link->server->close();
    checkError(describe(await(link->clientOpen)), Errc::Unreachable, "handshake");
}

TEST_CASE_FIXTURE(TlsDriver, "TLS 1.2 and a malformed handshake are refused") {
    checkError(greetByHand(authority.issue(), clientHelloUpTo(TLS1_2_VERSION)).server,
               Errc::AuthFailed, "TLS 1.3");
    checkError(greetByHand(authority.issue(), "\x16\x03\x01\xff\xff garbage").server,
               Errc::AuthFailed);
}

TEST_CASE_FIXTURE(TlsDriver,
                  "a missing or short secret is refused, as is one beside certificates") {
    checkInvalid({}, "set either");
    checkInvalid({.secret = std::string(secret).substr(0, 31) + "\n"}, "at least 32");
    checkInvalid({.secret = std::string(40, ' ')}, "at least 32");
    TlsOptions both = authority.issue();
    both.secret = secret;
    checkInvalid(both, "not both");
}

TEST_CASE_FIXTURE(TlsDriver, "a missing, malformed or mismatched file is named") {
    const support::TempDir temp;
    for (const auto file :
         {&TlsOptions::caFile, &TlsOptions::certificateFile, &TlsOptions::keyFile}) {
        TlsOptions options = authority.issue();
        options.*file = temp / "absent.pem";
        checkInvalid(options, "absent.pem: No such file");
        options.*file = temp.write("junk.pem", "not PEM");
        checkInvalid(options, "junk.pem");
        options.*file = "";
        checkInvalid(options, "set either");
    }
    TlsOptions options = authority.issue();
    options.keyFile = authority.issue().keyFile;
    checkInvalid(options, options.keyFile + " is not the key");
}

} // namespace tls_transport_test
