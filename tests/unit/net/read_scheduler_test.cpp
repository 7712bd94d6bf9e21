// ReadScheduler: who reads at once, who waits for a turn, and when paused readers are asked again.
#include <chrono>
#include <cstdint>
#include <string>

#include <asio/io_context.hpp>
#include <doctest/doctest.h>

#include <missive/detail/net/read_scheduler.hpp>

#include "support/machine.hpp"

namespace read_scheduler_test {

namespace net = missive::detail;
using namespace support::simulated;

struct Scheduling {
    struct Reader final : net::ReadScheduler::Reader {
        Reader(Scheduling& owner, char letter) : all(owner), name(letter) {}

        void read(std::uint64_t work) {
            if (all.scheduler->takeTurn(*this, work)) {
                all.story += name;
            }
        }
        void resume() override { read(mib); }
        void hurry(missive::Duration /*waited*/) override { all.story += '!'; }
        void retry(missive::Duration /*waited*/) override {
            all.story += name;
            if (evicts != nullptr) {
                all.scheduler->remove(*evicts);
            }
        }

        Scheduling& all;
        char name;
        Reader* evicts = nullptr;
    };

    Scheduling() = default;
    Scheduling(const Scheduling&) = delete;
    Scheduling& operator=(const Scheduling&) = delete;
    ~Scheduling() { io->close(); }

    void round() {
        context.restart();
        context.poll_one();
        story += '|';
    }

    missive::Simulator sim;
    Machine machine{sim, "machine"};
    asio::io_context context;
    net::Ptr<net::IoQueue> io =
        net::make<net::IoQueue>(net::runtimeOf(*net::Access::inside(machine.own)),
                                net::IoQueue::Io{context.get_executor(), {}, {}});
    net::Ptr<net::ReadScheduler> scheduler = net::make<net::ReadScheduler>(*io);
    Reader a{*this, 'a'};
    Reader b{*this, 'b'};
    Reader c{*this, 'c'};
    std::string story;
};

TEST_CASE_FIXTURE(Scheduling, "read scheduler: busy readers take turns, in order") {
    for (Reader* each : {&a, &b, &c}) {
        each->read(mib);
    }
    round();
    a.read(mib);
    round();
    round();
    CHECK(story == "ab|c|a|");
}

TEST_CASE_FIXTURE(Scheduling, "read scheduler: small reads never wait, and get more rounds") {
    a.read(mib + 100 * kib);
    b.read(mib);
    for (int count = 0; count < 2; ++count) {
        c.read(kib);
        round();
    }
    CHECK(story == "ac|cb|");
}

TEST_CASE_FIXTURE(Scheduling,
                  "read scheduler: paused readers are asked again until they are removed") {
    for (Reader* each : {&a, &b, &c}) {
        scheduler->pause(*each);
    }
    for (Reader* evicted : {&b, &a, &c}) {
        a.evicts = c.evicts = evicted;
        sim.advance(11ms);
        round();
    }
    sim.advance(1s);
    round();
    CHECK(story == "ac|ac|c||");
}

} // namespace read_scheduler_test
