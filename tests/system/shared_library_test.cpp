// Envs, refs, messages and errors cross into a shared library built with hidden visibility.
// Windows is left out: a DLL cannot share the program's thread-local state.
#ifndef _WIN32

#include <doctest/doctest.h>

#include <functional>
#include <stdexcept>
#include <string>

#include "system/plugin.hpp"

namespace shared_library_test {

using plugin::Double;
using plugin::Forward;

struct Doubler : missive::RpcEndpoint<plugin::DoublerApi> {
    int receive(Double message) { return 2 * message.value; }
};

missive::Errc failureOf(const plugin::DoublerRef& doubler) {
    try {
        plugin::askToDouble(doubler, 1);
    } catch (const missive::RpcError& error) {
        return error.code();
    }
    throw std::logic_error("the ask succeeded");
}

struct SelfAsker : missive::RpcEndpoint<plugin::DoublerApi> {
    int receive(Double /*message*/) { return static_cast<int>(failureOf(self())); }
};

TEST_CASE("a program and a shared library ask each other's endpoints in one env") {
    missive::RpcEnv env({.threads = 1});
    const auto ours = env.setupEndpoint<Doubler>("ours");
    const auto theirs = plugin::setUp(env, "theirs");

    CHECK(theirs.askSync(Double{1}) == 2);
    CHECK(plugin::askToDouble(ours, 2) == 4);
    CHECK(plugin::askToDouble(theirs, 3) == 6);
    CHECK(theirs.askSync(Forward{ours, 4}) == 8);
}

TEST_CASE("a shared library finds by name an endpoint that the program set up in its env") {
    const auto env = plugin::makeServer();
    const auto ours = env->setupEndpoint<Doubler>("ours");
    const auto found = plugin::lookUp(*env, ours.uri());

    CHECK(std::equal_to()(found, ours));
    CHECK(found.askSync(Double{1}) == 2);
    CHECK(plugin::askToDouble(found, 2) == 4);
}

TEST_CASE("refs travel over TCP between a program's env and a shared library's") {
    const auto server = plugin::makeServer();
    const std::string uri = plugin::setUp(*server, "theirs").uri();
    missive::RpcEnv client;
    const auto theirs = client.setupEndpointRefByURI<plugin::Api>(uri);

    CHECK(theirs.askSync(Forward{client.spawn<Doubler>(), 1}) == 2);
    CHECK(plugin::askToDouble(theirs, 2) == 4);
    CHECK(plugin::lookUp(client, uri).askSync(Double{3}) == 6);
}

TEST_CASE("an error thrown in a shared library is caught as an RpcError") {
    missive::RpcEnv env;
    const auto stopped = env.spawn<Doubler>();
    env.stop(stopped);
    CHECK(missive::errcName(failureOf(stopped)) == "EndpointStopped");
}

TEST_CASE("a shared library knows which endpoint is calling it") {
    missive::RpcEnv env;
    const auto failure = static_cast<missive::Errc>(env.spawn<SelfAsker>().askSync(Double{}));
    CHECK(missive::errcName(failure) == "WouldDeadlock");
}

} // namespace shared_library_test

#endif
