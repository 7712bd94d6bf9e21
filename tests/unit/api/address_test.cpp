#include <cstdint>
#include <initializer_list>
#include <random>
#include <sstream>
#include <string>
#include <string_view>
#include <unordered_set>

#include <doctest/doctest.h>

#include <missive/api/address.hpp>

namespace address_test {

using missive::RpcAddress;
using missive::RpcEndpointAddress;
namespace detail = missive::detail;

constexpr std::string_view refused = "refused";
constexpr std::string_view either = "refused, or left to the resolver";

struct Row {
    std::string_view url;
    std::string_view expected; // name|host|port
};

inline std::string fieldsOf(const RpcAddress& address) {
    return "|" + address.host + "|" + std::to_string(address.port);
}

inline std::string fieldsOf(const RpcEndpointAddress& endpoint) {
    return endpoint.name + (endpoint.address ? fieldsOf(*endpoint.address) : "||");
}

template <class Address>
void checkRows(std::initializer_list<Row> rows) {
    for (const Row& row : rows) {
        INFO(std::string(row.url));
        std::string outcome(refused);
        try {
            outcome = fieldsOf(Address::fromUrl(row.url));
        } catch (const missive::RpcError& error) {
            CHECK((error.code() == missive::Errc::InvalidAddress));
            CHECK(std::string_view(error.what()).find(row.url) != std::string_view::npos);
        }
        if (row.expected != either) {
            CHECK(outcome == std::string(row.expected));
        }
    }
}

TEST_CASE("endpoint URLs are parsed or refused") {
    checkRows<RpcEndpointAddress>({
        {"spark://Master@host:7077", "Master|host|7077"},
        {"spark://endpoint-verifier@127.0.0.1:7077", "endpoint-verifier|127.0.0.1|7077"},
        {"spark://Master@node-1.example.com:7077", "Master|node-1.example.com|7077"},
        {"spark://Master@HOST.Example.COM:7077", "Master|host.example.com|7077"},
        {"SPARK://Master@host:7077", "Master|host|7077"},
        {"http://Master@host:7077", refused},
        {"spark://Master@my_host:7077", "Master|my_host|7077"},
        {"spark://Master@-host:7077", either},
        {"spark://Master@host.:7077", "Master|host.|7077"},
        {"spark://Master@a.1b:7077", either},
        {"spark://Master@123:7077", "Master|123|7077"},
        {"spark://Master@256.1.1.1:7077", either},
        {"spark://Master@1.2.3:7077", either},
        {"spark://Master@[::1]:7077", "Master|::1|7077"},
        {"spark://Master@[2001:0DB8:0:0:0:0:0:0001]:7077", "Master|2001:0db8:0:0:0:0:0:0001|7077"},
        {"spark://Master@[::ffff:127.0.0.1]:7077", "Master|::ffff:127.0.0.1|7077"},
        {"spark://Master@[fe80::1%eth0]:7077", "Master|fe80::1%eth0|7077"},
        {"spark://Master@::1:7077", refused},
        {"spark://Master@host", refused},
        {"spark://Master@host:", refused},
        {"spark://Master@host:0", "Master|host|0"},
        {"spark://Master@host:007077", "Master|host|7077"},
        {"spark://Master@host:65536", refused},
        {"spark://Master@host:2147483648", refused},
        {"spark://Master@host:-1", refused},
        {"spark://Master@:7077", refused},
        {"spark://host:7077", refused},
        {"spark://@host:7077", refused},
        {"spark://Master@host:7077/", "Master|host|7077"},
        {"spark://Master@host:7077/path", refused},
        {"spark://Master@host:7077?x=1", refused},
        {"spark://Master@host:7077#f", refused},
        {"spark-client://Executor", "Executor||"},
        {"spark://a b@host:7077", refused},
        {"spark://a%20b@host:7077", "a b|host|7077"},
        {"spark://a%40b@host:7077", "a@b|host|7077"},
        {"spark://a%zz@host:7077", refused},
        {"spark://a@b@host:7077", refused},
        {"spark://a/b@host:7077", refused},
        {"spark://a:b@host:7077", "a:b|host|7077"},
        {"spark://a_b.c-d~!$&'()*+,;=@host:7077", "a_b.c-d~!$&'()*+,;=|host|7077"},
        {"spark://名字@host:7077", "名字|host|7077"},
        {"spark://Master@ho%73t:7077", refused},
        {" spark://Master@host:7077", "Master|host|7077"},
        {"spark://Master@[2001:0:0:0:0:0:0:0001]:7077", "Master|2001:0:0:0:0:0:0:0001|7077"},
        {"missive://a@host:1", "a|host|1"},
        {"missive-client://a%2Fb", "a/b||"},
        {"missive-client://", refused},
        {"missive-client://a@host:1", refused},
        {"missive://a%4@host:1", refused},
        {"missive://a@[::1]", refused},
        {"missive://a@[host]:1", refused},
        {"missive://a@host:+1", refused},
        {"a@host:1", refused},
        {"", refused},
    });
}

TEST_CASE("env URLs are parsed or refused") {
    checkRows<RpcAddress>({
        {"spark://host:7077", "|host|7077"},
        {"spark://1.2.3.4:1234", "|1.2.3.4|1234"},
        {"spark://HOST:7077", "|host|7077"},
        {"SPARK://host:7077", "|host|7077"},
        {"spark://my_host:7077", "|my_host|7077"},
        {"spark://[::1]:7077", "|::1|7077"},
        {"spark://[2001:0DB8:0:0:0:0:0:0001]:7077", "|2001:0db8:0:0:0:0:0:0001|7077"},
        {"spark://host", refused},
        {"spark://host:0", "|host|0"},
        {"spark://host:65536", refused},
        {"spark://host:7077/", "|host|7077"},
        {"spark://host:7077?x=1", refused},
        {"spark://host:7077#f", refused},
        {"spark://Master@host:7077", refused},
        {"spark://host 1:7077", refused},
        {"spark://h1:7077,h2:7077", refused},
        {"host:7077", "|host|7077"},
        {"spark://[0:0:0:0:0:0:0:1]:7077", "|0:0:0:0:0:0:0:1|7077"},
        {"missive://host:65535", "|host|65535"},
        {"missive-client://host:1", refused},
        {"://host:1", refused},
    });
}

TEST_CASE("addresses print as host and port, and as URLs") {
    const RpcAddress address{.host = "::1", .port = 7077};
    std::ostringstream out;
    out << address << ' ' << address.toUrl() << ' '
        << RpcEndpointAddress{.address = address, .name = "a b"} << ' '
        << RpcEndpointAddress{.address = {}, .name = "w"};
    CHECK(out.str() ==
          "[::1]:7077 missive://[::1]:7077 missive://a%20b@[::1]:7077 missive-client://w");
}

TEST_CASE("addresses are ordered and hashed by value") {
    CHECK(RpcAddress::fromUrl("a:2") < RpcAddress::fromUrl("b:1"));
    std::unordered_set<RpcEndpointAddress> distinct;
    for (const char* url : {"missive://n@a:1", "spark://n@A:1", "missive://n@a:2",
                            "missive://m@a:1", "missive-client://n"}) {
        distinct.insert(RpcEndpointAddress::fromUrl(url));
    }
    CHECK(distinct.size() == 4);
}

TEST_CASE("an address error names the cause and quotes a safe, short part of the input") {
    CHECK_THROWS_WITH(RpcAddress::fromUrl("host:x"),
                      "invalid address \"host:x\": the port must be a number from 0 to 65535");
    const std::string quoted = "\\x0ab" + std::string(198, 'a');
    CHECK_THROWS_WITH(RpcAddress::fromUrl("\nb" + std::string(100'000, 'a')),
                      ("invalid address \"" + quoted + "...\": the port is missing").c_str());
}

TEST_CASE("a URL escapes the sign before an IPv6 zone, and is read with or without that") {
    const RpcAddress address{.host = "fe80::1%eth0", .port = 1};
    CHECK(address.hostPort() == "[fe80::1%eth0]:1");
    CHECK(address.toUrl() == "missive://[fe80::1%25eth0]:1");
    CHECK(RpcEndpointAddress{address, "[%"}.toUrl() == "missive://%5b%25@[fe80::1%25eth0]:1");
    CHECK(RpcAddress::fromUrl("missive://[fe80::1%25eth0]:1") == address);
    CHECK(RpcAddress::fromUrl(address.hostPort()) == address);
    CHECK(RpcEndpointAddress::fromUrl("missive://a%25@[fe80::1%25eth0]:1").address == address);
    CHECK(RpcAddress::fromUrl("[fe80::1%25]:1").host == "fe80::1%25");
    for (const char* const host : {"fe80::1%2", "fe80::1%25", "fe80::1%251", "fe80::1%2525"}) {
        CHECK(RpcAddress::fromUrl(RpcAddress{host, 1}.toUrl()).host == host);
    }
}

TEST_CASE("any name survives the round trip through a URL") {
    const auto hosts = std::to_array({"host", "10.0.0.1", "::1", "fe80::1%Eth0", "a_b.example."});
    std::mt19937 random(1);
    for (int round = 0; round < 2000; ++round) {
        RpcEndpointAddress endpoint{.address = {}, .name = std::string(1 + (random() % 12), ' ')};
        for (char& c : endpoint.name) {
            c = static_cast<char>(random());
        }
        if (random() % 4 != 0) {
            const RpcAddress address{.host = hosts.at(random() % hosts.size()),
                                     .port = static_cast<std::uint16_t>(random())};
            REQUIRE(RpcAddress::fromUrl(address.toUrl()) == address);
            endpoint.address = address;
        }
        REQUIRE(RpcEndpointAddress::fromUrl(endpoint.toUrl()) == endpoint);
    }
}

TEST_CASE("hosts are normalised, and malformed ones refused") {
    CHECK(detail::normalizeHost(" Node.Example\n") == "node.example");
    CHECK(detail::normalizeHost("[FE80::A%Eth0]") == "fe80::a%Eth0");
    CHECK(detail::normalizeHost("1:2:3:4:5:6:1.2.3.4") == "1:2:3:4:5:6:1.2.3.4");
    for (const std::string_view host :
         {"", " ", "[]", "[", "a b", "host:80", "a%b", "[1.2.3.4]", ":::", "1::2::3", "::1:",
          ":1::", "1:2:3:4:5:6:7", "1:2:3:4::5:6:7:8", "::00001", "1.2.3.4::", "::1%", "::1%a/b"}) {
        INFO(std::string(host));
        CHECK_THROWS_AS(detail::normalizeHost(host), missive::RpcError);
    }
    CHECK_THROWS_AS(detail::normalizeHost(std::string(256, 'a')), missive::RpcError);
}

TEST_CASE("an IP address does not end at a NUL") {
    using namespace std::string_view_literals;
    CHECK_FALSE(detail::isLoopbackHost("127.0.0.1\0.example"sv));
    CHECK_FALSE(detail::isWildcardHost("::\0f"sv));
    CHECK_THROWS_AS(detail::normalizeHost("::1\0f"sv), missive::RpcError);
}

TEST_CASE("loopback and wildcard hosts are known in any spelling, and look-alikes are not") {
    for (const std::string_view host :
         {"localhost", "LocalHost.", "127.0.0.1", "127.255.3.4", "::1", "[::1]", "0:0::0001",
          "0:0:0:0:0:0:0:1", "::1%lo", "::ffff:127.0.0.1", "::FFFF:7f00:1"}) {
        INFO(std::string(host));
        CHECK((detail::isLoopbackHost(host) && !detail::isWildcardHost(host)));
    }
    for (const std::string_view host : {"0.0.0.0", "0", "::", "[::]", "0::0", "::ffff:0.0.0.0"}) {
        INFO(std::string(host));
        CHECK((detail::isWildcardHost(host) && !detail::isLoopbackHost(host)));
    }
    for (const std::string_view host :
         {"", "128.0.0.1", "127.0.0.1.example", "0127.0.0.1", "localhost.example", "1::", "::2",
          "::127.0.0.1", "::ffff:10.0.0.1"}) {
        INFO(std::string(host));
        CHECK_FALSE((detail::isLoopbackHost(host) || detail::isWildcardHost(host)));
    }
}

} // namespace address_test
