// What a burst has taken goes back to the allocator when its env is destroyed.
#include "support/heap.hpp"
#include "support/observed_env.hpp"

#include <cstddef>
#include <string>

namespace memory_test {

using namespace missive;
using namespace support;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

TEST_CASE("a destroyed env leaves none of the memory of a burst behind") {
    const wire_test::HeapGrowth growth;
    ActorRef survivor; // a ref that outlives its env must not put it off
    SUBCASE("of small messages") {
        const ObservedEnv env({.threads = 1});
        survivor = env.actor();
        within(env.actor(), [&](Actor&) {
            for (int sent = 0; sent < 40'000; ++sent) {
                survivor.send(Do{[](Actor&) {}});
            }
        });
    }
    SUBCASE("of endpoints") {
        const ObservedEnv env;
        for (int spawned = 0; spawned < 10'000; ++spawned) {
            survivor = env.actor();
        }
    }
    SUBCASE("of large buffers") {
        const ObservedEnv env;
        within(env.actor(), [](Actor&) { ByteBuffer().reserve(4 * mebibyte); });
    }
    SUBCASE("of large messages between envs") {
        const ObservedEnv server({.port = 0});
        const ObservedEnv client;
        survivor = server.actor("echo", {});
        const auto echo = client.setupEndpointRef<ServiceApi>(server.address(), "echo");
        CHECK(echo.askSync(Echo{std::string(4 * mebibyte, 'x')}).size() == 4 * mebibyte);
    }
    CHECK(growth.bytes() < mebibyte / 2);
}

} // namespace memory_test
