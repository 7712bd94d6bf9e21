// Whole programs under back-pressure: every circle drains, no feeder runs free, and a bystander is
// answered throughout.
#include <list>
#include <memory>

#include <doctest/doctest.h>

#include <missive/testing.hpp>

#include "support/program.hpp"
#include "support/waiting.hpp"

namespace circles_test {

using namespace support;
using namespace support::programs;

// Returns the most tokens that have waited at one time.
std::int64_t simulate(const Plan& plan, std::uint64_t seed) {
    constexpr Duration stall = 2500ms;
    Simulator sim({.seed = seed});
    INFO(sim);
    Program program(plan);
    std::list<SimNode> nodes;
    std::vector<SimEnv*> envs;
    while (envs.size() < plan.envs) {
        RpcEnvConfig config = program.config();
        config.port = 7077;
        envs.push_back(&*nodes.emplace_back(sim, "host" + std::to_string(envs.size()), config));
    }
    program.setUp(envs);

    SimNode& last = nodes.back();
    const auto strike = [&] {
        if (plan.fault == Fault::PlayerStops) {
            const std::size_t home = plan.roles[plan.victim].env;
            envs[home]->stop(program.refTo(plan.victim, home));
        } else if (plan.fault == Fault::EnvStalls) {
            last.pause();
            sim.after(stall, [&] { last.resume(); });
        } else if (plan.fault == Fault::EnvIsDeaf) {
            last.stopReading();
            sim.after(stall, [&] { last.resumeReading(); });
        } else if (plan.fault == Fault::EnvLeaves) {
            last->shutdown();
        } else if (plan.fault == Fault::EnvCrashes) {
            last.crash();
        }
    };
    const auto askBystander = [&] { REQUIRE(program.answersBystander(100ms)); };
    program.feed(askBystander, strike);

    // A circle that only the expiry of its holds opens would take a second for each message.
    const Duration limit = 10s + 10ms * plan.feeders.front().tokens;
    for (Duration step = 1ms; sim.now() < limit; step *= 2) {
        if (sim.runUntil([&] { return program.hasDrained(); }, step)) {
            break;
        }
        askBystander();
    }
    CHECK(program.hasDrained());
    CHECK(sim.now() < limit);
    CHECK(program.mostWaiting.get() <= plan.loadBound());
    CHECK(program.failures.get() == 0);
    sim.advance(stall); // what it has set up refers to the nodes
    return program.mostWaiting.get();
}

// Real envs cannot be paused or killed, so they only leave.
void runOnThreads(const Plan& plan, std::size_t workers) {
    Program program(plan);
    std::list<RpcEnv> owners;
    std::vector<RpcEnv*> envs;
    while (envs.size() < plan.envs) {
        RpcEnvConfig config = program.config();
        config.threads = workers;
        envs.push_back(&owners.emplace_back(config));
    }
    program.setUp(envs);

    const auto strike = [&] {
        if (plan.fault == Fault::PlayerStops) {
            const std::size_t home = plan.roles[plan.victim].env;
            envs[home]->stop(program.refTo(plan.victim, home));
        } else if (plan.fault >= Fault::EnvLeaves) {
            envs.back()->shutdown();
        }
    };
    const auto askBystander = [&] { REQUIRE(program.answersBystander(patience)); };
    program.feed(askBystander, strike);
    eventually([&] {
        askBystander();
        return program.hasDrained();
    });
    CHECK(program.mostWaiting.get() <= plan.loadBound());
    CHECK(program.failures.get() == 0);
}

TEST_CASE("random programs drain within their bound, and a bystander is answered throughout") {
    for (const std::uint64_t seed : simSeeds(200)) {
        simulate(randomPlan(seed), seed);
    }
}

TEST_CASE("the same programs do so on threads, with few workers and with many") {
    for (const std::uint64_t seed : simSeeds(8)) {
        for (const std::size_t workers : {1, 2, 16}) {
            CAPTURE(seed);
            CAPTURE(workers);
            runOnThreads(randomPlan(seed), workers);
        }
    }
}

TEST_CASE("a stream drains, though its receiver waits for the sender") {
    Plan plan{.envs = 2, .feeders = {{.copies = 100}}};
    SUBCASE("by way of a third endpoint, which asks with then()") {
        plan.roles = {
            {.next = {2}}, {.advisor = 0, .defersAnswers = true}, {.advisor = 1, .waitsEvery = 1}};
    }
    SUBCASE("while it is stopping") {
        plan.roles = {{.next = {1}}, {.env = 1, .advisor = 0, .waitsEvery = 1}};
        plan.feeders = {{.tokens = 30, .copies = 4}};
        plan.fault = Fault::PlayerStops;
        plan.victim = 1;
    }
    simulate(plan, 1);
}

TEST_CASE("a feeder gets no room out of the laps of a circle") {
    Plan plan{.capacity = 16, .envs = 2, .feeders = {{.tokens = 500, .hops = 6}}};
    SUBCASE("when an ask has let a whole stream pass") {
        plan.roles = {{.env = 1, .next = {1}, .timePerToken = 200us},
                      {.next = {1, 0},
                       .advisor = 0,
                       .waitsEvery = 1,
                       .asksBeforePassing = true,
                       .timePerToken = 200us}};
    }
    SUBCASE("when the work waits as replies") {
        plan = {.feeders = {{.entrance = 1, .tokens = 300, .hops = 25}}};
        plan.roles = {{.next = {0}},
                      {.next = {1},
                       .advisor = 0,
                       .waitsEvery = 4,
                       .asksBeforePassing = true,
                       .timePerToken = 200us}};
    }
    CHECK(simulate(plan, 1) < 10 * plan.capacity);
}

TEST_CASE("a ring of 64 full endpoints over two envs drains") {
    constexpr std::size_t length = 64;
    Plan plan{.envs = 2};
    for (std::size_t place = 0; place < length; ++place) {
        plan.roles.push_back({.env = place % 2, .next = {(place + 1) % length}});
        plan.feeders.push_back({.env = place % 2, .entrance = place, .copies = 16, .hops = 12});
    }
    simulate(plan, 1);
}

} // namespace circles_test
