#include <missive/transport/tcp_network.hpp>
#include <missive/transport/tcp_transport.hpp>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include <doctest/doctest.h>

#include "unit/transport/stream_contract.hpp"

namespace tcp_transport_test {

using namespace streams;
using missive::TcpTransport;
using Addresses = std::vector<std::string>;

TcpTransport resolvingTo(const Addresses& addresses) {
    return TcpTransport({.resolver = [=](const std::string&) { return addresses; }});
}

bool hasIpv6(StreamDriver& driver) {
    const bool found = driver.tryListen(TcpTransport(), {"::1", 0}) == "ok";
    WARN_MESSAGE(found, "skipped: this machine has no IPv6 loopback");
    return found;
}

// Names that start with "slow" are not answered until this is destroyed.
class SlowResolver {
public:
    SlowResolver() = default;
    SlowResolver(const SlowResolver&) = delete;
    SlowResolver& operator=(const SlowResolver&) = delete;
    ~SlowResolver() { release(); }

    TcpTransport transport() const {
        return TcpTransport({.resolver = [state = state_](const std::string& host) {
            if (host.starts_with("slow")) {
                std::unique_lock guard(state->mutex);
                ++state->calls;
                state->changed.notify_all();
                state->changed.wait(guard, [&] { return state->isReleased; });
            }
            return Addresses{"127.0.0.1"};
        }});
    }

    // Returns how many slow lookups have begun, once that is at least `count`.
    int awaitCalls(int count) const {
        std::unique_lock guard(state_->mutex);
        state_->changed.wait(guard, [&] { return state_->calls >= count; });
        return state_->calls;
    }

    void release() const {
        const std::lock_guard guard(state_->mutex);
        state_->isReleased = true;
        state_->changed.notify_all();
    }

private:
    struct State {
        std::mutex mutex;
        std::condition_variable changed;
        int calls = 0;
        bool isReleased = false;
    };
    std::shared_ptr<State> state_ = std::make_shared<State>();
};

TEST_CASE("TCP keeps the stream contract") {
    checkStreamContract(TcpTransport());
}

TEST_CASE("localhost is reached whichever family listens, without a lookup") {
    StreamDriver driver;
    const TcpTransport transport = resolvingTo({});
    driver.link(transport, *driver.listen(transport, {"localhost", 0}), "localhost");
    if (hasIpv6(driver)) {
        const auto listener = driver.listen(transport, {"::1", 0});
        driver.link(transport, *listener, "localhost");
        CHECK(driver.link(transport, *listener, "::1")->server->remoteName().starts_with("[::1]:"));
    }
}

TEST_CASE("both ends of a TCP connection send without delay") {
    StreamDriver driver;
    const auto link = driver.link(TcpTransport(), *driver.listen(TcpTransport()));
    for (Stream* end : {link->client.get(), link->server.get()}) {
        asio::ip::tcp::no_delay option;
        dynamic_cast<missive::AsioStream<asio::ip::tcp::socket>&>(*end).socket().get_option(option);
        CHECK(option.value());
    }
}

TEST_CASE("a name is resolved afresh at each dial") {
    StreamDriver driver;
    const auto calls = std::make_shared<std::atomic<int>>(0);
    const TcpTransport transport({.resolver = [calls](const std::string&) {
        return ++*calls == 1 ? Addresses{} : Addresses{"127.0.0.1"};
    }});
    const auto listener = driver.listen(transport);
    checkError(driver.tryDial(transport, {"db.test", listener->port()}), Errc::Unreachable,
               "cannot resolve \"db.test\"");
    driver.link(transport, *listener, "db.test");
}

TEST_CASE("a resolver that throws, or answers nonsense, makes the host Unreachable") {
    StreamDriver driver;
    const TcpTransport throwing({.resolver = [](const std::string&) -> Addresses {
        throw std::runtime_error("registry is down");
    }});
    checkError(driver.tryDial(throwing, {"db.test", 1}), Errc::Unreachable, "registry is down");
    checkError(driver.tryDial(resolvingTo({"nonsense"}), {"db.test", 1}), Errc::Unreachable,
               "db.test");
    checkError(driver.tryListen(throwing, {"db.test", 0}), Errc::InvalidConfig, "bindAddress");
}

TEST_CASE("the system's resolver is usable from a resolver of one's own") {
    CHECK(missive::systemResolver("127.0.0.1") == Addresses{"127.0.0.1"});
}

#if defined(__linux__) // where all of 127.0.0.0/8 is local

TEST_CASE("each address of a name is tried, and each failure is reported") {
    StreamDriver driver;
    const TcpTransport transport = resolvingTo({"127.0.0.2", "127.0.0.3"});
    const auto listener = driver.listen(transport, {"127.0.0.3", 0});
    driver.link(transport, *listener, "db.test");
    listener->close();
    const std::string outcome = driver.tryDial(transport, {"db.test", listener->port()});
    checkError(outcome, Errc::Unreachable, "refused (127.0.0.2:");
    checkError(outcome, Errc::Unreachable, "refused (127.0.0.3:");
}

TEST_CASE("an address that stays silent gives way to the next") {
    StreamDriver driver;
    const TcpTransport transport(
        {.resolver = [](const std::string&) { return Addresses{"127.0.0.2", "127.0.0.3"}; },
         .addressTimeout = std::chrono::milliseconds(1)});
    const auto listener = driver.listen(transport, {"127.0.0.3", 0});
    // Once its backlog is full, a listener ignores further callers.
    auto silent = missive::bindAcceptor(
        driver.executor(),
        asio::ip::tcp::endpoint(asio::ip::make_address("127.0.0.2"), listener->port()));
    silent.listen(0);
    REQUIRE(driver.tryDial(transport, {"127.0.0.2", listener->port()}) == "ok");
    driver.link(transport, *listener, "db.test");
}

TEST_CASE("a taken port is not dodged by binding a name's other address") {
    StreamDriver driver;
    const TcpTransport transport = resolvingTo({"127.0.0.2", "127.0.0.3"});
    const auto listener = driver.listen(transport, {"db.test", 0});
    checkError(driver.tryListen(transport, {"db.test", listener->port()}), Errc::BindFailed,
               "Address already in use");
}

#endif

TEST_CASE("a slow lookup delays neither other dials nor close") {
    StreamDriver driver;
    const SlowResolver resolver;
    const TcpTransport transport = resolver.transport();
    const auto listener = driver.listen(transport);
    for (int redial = 0; redial < 100; ++redial) {
        const auto stream = transport.dial(driver.executor(), {"slow.test", listener->port()});
        Pending<void> opened;
        stream->open(opened.callback());
        CHECK(resolver.awaitCalls(1) == 1);
        stream->close();
        checkError(describe(driver.await(opened)), Errc::Unreachable);
    }
    driver.link(transport, *listener, "quick.test");
    driver.link(transport, *listener);
    driver.context.restart();
    driver.context.run(); // no work is left
}

TEST_CASE("a slow lookup does not delay the destruction of the io_context") {
    const SlowResolver resolver;
    std::weak_ptr<Stream> watched;
    {
        StreamDriver driver;
        const std::shared_ptr<Stream> stream =
            resolver.transport().dial(driver.executor(), {"slow.test", 1});
        stream->open([stream](const Result<void>&) {});
        watched = stream;
        resolver.awaitCalls(1);
    }
    CHECK(watched.expired());
}

TEST_CASE("lookups beyond the limit on threads wait their turn") {
    constexpr int limit = missive::detail::HostLookups::maxThreads;
    StreamDriver driver;
    const SlowResolver resolver;
    const TcpTransport transport = resolver.transport();
    const auto listener = driver.listen(transport);
    std::vector<Link> links(limit + 5);
    int number = 0;
    for (Link& link : links) {
        link.client = transport.dial(driver.executor(),
                                     {"slow" + std::to_string(++number), listener->port()});
        link.client->open(link.clientOpen.callback());
    }
    CHECK(resolver.awaitCalls(limit) == limit);
    resolver.release();
    for (Link& link : links) {
        CHECK(describe(driver.await(link.clientOpen)) == "ok");
    }
}

// The addresses are reserved for documentation, so no machine could listen on them anyway.
TEST_CASE("plain TCP refuses to listen beyond loopback, judged by the resolved address") {
    StreamDriver driver;
    const TcpTransport transport = resolvingTo({"127.0.0.1", "203.0.113.1"});
    for (const char* host : {"203.0.113.1", "2001:db8::1", "::ffff:203.0.113.1", "lo.test"}) {
        const std::string outcome = driver.tryListen(transport, {host, 0});
        checkError(outcome, Errc::InvalidConfig, "allowInsecure");
        checkError(outcome, Errc::InvalidConfig, "TlsTransport");
    }
    CHECK(driver.tryListen(resolvingTo({"127.0.0.1"}), {"public.test", 0}) == "ok");
}

TEST_CASE("allowInsecure lifts the refusal") {
    StreamDriver driver;
    const TcpTransport transport = resolvingTo({"127.0.0.1", "203.0.113.1"});
    driver.link(transport, *driver.listen(transport, {"db.test", 0}, {.allowInsecure = true}));
}

} // namespace tcp_transport_test
