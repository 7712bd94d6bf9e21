// Plan: a program that passes tokens round a graph of players, as plain data. randomPlan() makes
// one from a seed, and program.hpp runs it.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

namespace support::programs {

using namespace std::chrono_literals;

inline std::uint64_t roll(std::uint64_t dice) {
    dice = (dice + 0x9e3779b97f4a7c15U) * 0xbf58476d1ce4e5b9U;
    return dice ^ (dice >> 29U);
}

// Tokens may go anywhere. Questions go only to an earlier player, so that the program has no
// deadlock of its own.
struct Role {
    std::size_t env = 0;
    std::vector<std::size_t> next{};
    std::optional<std::size_t> advisor{};
    unsigned waitsEvery = 0; // tokens, for its advisor's answer
    bool blocksToWait = false;
    bool asksBeforePassing = false; // with then()
    bool defersAnswers = false;     // until its own advisor has answered
    bool multiplies = false;
    bool isConcurrent = false;
    std::chrono::microseconds timePerToken{};
};

// A plain thread that sends tokens to one player.
struct Feeder {
    std::size_t env = 0;
    std::size_t entrance = 0;
    std::int64_t tokens = 1;
    int copies = 1; // that the first handler makes of each
    int hops = 1;
};

// It strikes halfway through the feeding.
enum class Fault : std::uint8_t { None, PlayerStops, EnvStalls, EnvIsDeaf, EnvLeaves, EnvCrashes };

struct Plan {
    int capacity = 8;
    std::size_t envs = 1;
    std::vector<Role> roles{};
    std::vector<Feeder> feeders{};
    Fault fault = Fault::None;
    std::size_t victim = 0; // a player, or else the last env, which has no feeder
    std::size_t bystandersEnv = 0;

    bool isLost(std::size_t env) const { return fault >= Fault::EnvLeaves && env == victim; }
    bool isDoomed(std::size_t player) const {
        return isLost(roles[player].env) || (fault == Fault::PlayerStops && player == victim);
    }

    // The most tokens that the promise on circles lets wait at one time.
    std::int64_t loadBound() const {
        int stages = 1;
        int output = 2; // of one handler: a token and a question
        for (const Feeder& feeder : feeders) {
            stages = std::max(stages, feeder.hops + 1);
            output = std::max(output, feeder.copies + 1);
        }
        std::int64_t bound = 0;
        for (std::size_t player = 0; player < roles.size(); ++player) {
            const auto [sources, sourceEnvs] = countSourcesOf(player);
            // A mailbox has a capacity for each env, and its replies have one too. What is let
            // through ahead of an ask may double each.
            const std::int64_t capacities = sourceEnvs + (roles[player].asksBeforePassing ? 1 : 0);
            // A concurrent player may start a whole mailbox of handlers before the first has sent.
            const std::int64_t overlap = roles[player].isConcurrent ? sourceEnvs * capacity : 0;
            bound += capacities * 2 * capacity +
                     stages * (capacities * capacity / 8 + sources * output + overlap);
        }
        // A circle that multiplies must grow in order to drain: by a quarter at each of six hops.
        return std::ranges::any_of(roles, &Role::multiplies) ? 4 * bound : bound;
    }

private:
    std::pair<std::int64_t, std::int64_t> countSourcesOf(std::size_t player) const {
        std::int64_t sources = 0;
        std::set<std::size_t> sourceEnvs;
        const auto count = [&](bool isSource, std::size_t env) {
            if (isSource) {
                ++sources;
                sourceEnvs.insert(env);
            }
        };
        for (const Role& role : roles) {
            count(std::ranges::count(role.next, player) > 0, role.env);
        }
        for (const Feeder& feeder : feeders) {
            count(feeder.entrance == player, feeder.env);
        }
        return {sources, std::ssize(sourceEnvs)};
    }
};

class Dice {
public:
    explicit Dice(std::uint64_t seed) : state_(seed) {}

    std::size_t below(std::size_t limit) { return ((state_ = roll(state_)) >> 16U) % limit; }
    bool oneIn(std::size_t chances) { return below(chances) == 0; }

private:
    std::uint64_t state_;
};

inline Role randomRole(Dice& dice, const Plan& plan, std::size_t advisors) {
    Role role{.env = dice.below(plan.envs)};
    for (std::size_t left = 1 + dice.below(2); left > 0; --left) {
        role.next.push_back(dice.below(plan.roles.size()));
    }
    role.multiplies = dice.oneIn(3);
    role.isConcurrent = dice.oneIn(6);
    role.timePerToken = dice.oneIn(3) ? 200us : 0us;
    if (advisors > 0) {
        role.advisor = dice.below(advisors);
        role.waitsEvery = dice.oneIn(3) ? 1U << (2 * dice.below(3)) : 0;
        role.blocksToWait = dice.oneIn(4);
        role.asksBeforePassing = dice.oneIn(4);
        role.defersAnswers = dice.oneIn(2);
    }
    return role;
}

inline Plan randomPlan(std::uint64_t seed) {
    Dice dice(seed);
    Plan plan{.capacity = 8 << dice.below(3), .envs = dice.oneIn(2) ? 1 : 1 + dice.below(4)};
    plan.roles.resize(2 + dice.below(7));
    const bool asks = !dice.oneIn(3);
    for (std::size_t player = 0; player < plan.roles.size(); ++player) {
        plan.roles[player] = randomRole(dice, plan, asks ? player : 0);
    }

    std::size_t soundEnvs = plan.envs;
    if (plan.envs > 1 && dice.oneIn(2)) {
        plan.fault = static_cast<Fault>(static_cast<std::size_t>(Fault::EnvStalls) + dice.below(4));
        plan.victim = --soundEnvs;
    } else if (dice.oneIn(4)) {
        plan.fault = Fault::PlayerStops;
        plan.victim = dice.below(plan.roles.size());
    }
    plan.bystandersEnv = dice.below(soundEnvs);

    const bool isTireless = dice.oneIn(8);
    plan.feeders.resize(isTireless ? 1 : 1 + dice.below(3));
    for (Feeder& feeder : plan.feeders) {
        const bool bursts = !isTireless && dice.oneIn(2);
        feeder = {.env = dice.below(soundEnvs),
                  .entrance = dice.below(plan.roles.size()),
                  .tokens = bursts ? 1 : 4 * plan.capacity,
                  .copies = bursts ? 3 * plan.capacity : 1,
                  .hops = 1 + static_cast<int>(dice.below(6))};
    }
    if (isTireless) { // it would pass the bound, if it ever ran free
        for (Role& role : plan.roles) {
            role.multiplies = false;
        }
        plan.feeders.front().tokens = 2 * plan.loadBound();
    }
    return plan;
}

} // namespace support::programs
