// An env that cannot accept, for want of descriptors, waits between its tries and recovers.
#ifndef _WIN32

#include <atomic>
#include <chrono>
#include <future>
#include <string_view>

#include <sys/resource.h>

#include <doctest/doctest.h>

#include "raw_peer.hpp"

namespace wire_test::accepting {

// While it lives, the process can open nothing.
class Famine {
public:
    Famine() {
        REQUIRE(getrlimit(RLIMIT_NOFILE, &usual_) == 0);
        const rlimit none{0, usual_.rlim_max};
        REQUIRE(setrlimit(RLIMIT_NOFILE, &none) == 0);
    }
    Famine(const Famine&) = delete;
    Famine& operator=(const Famine&) = delete;
    ~Famine() { setrlimit(RLIMIT_NOFILE, &usual_); }

private:
    rlimit usual_{};
};

TEST_CASE("accept backs off when descriptors run out, and recovers") {
    using Clock = std::chrono::steady_clock;
    std::atomic<int> failures{0};
    std::promise<void> failedFiveTimes;
    const missive::RpcEnv env(
        {.port = 0, .onLog = [&](missive::LogLevel /*level*/, std::string_view line) {
             if (mentions(line, "cannot accept a connection") && ++failures == 5) {
                 failedFiveTimes.set_value();
             }
         }});
    env.setupEndpoint<Calc>("calc");
    RawPeer early;
    RawPeer late;
    early.join(env.address(), {.id = 1});
    early.write(openFrame(1, "calc"));
    const Clock::time_point start = Clock::now();
    {
        const Famine famine;
        late.dial(env.address());
        failedFiveTimes.get_future().wait();
        // A slow machine can only lengthen this.
        CHECK(Clock::now() - start > std::chrono::milliseconds(100));
        early.write(askAdd(1, 1, 1, 2));
        CHECK(early.next(Reply) == frame(Reply, u64(1) + int64Of(3)));
    }
    late.greet({.id = 2});
    CHECK(late.ping());
}

} // namespace wire_test::accepting

#endif
