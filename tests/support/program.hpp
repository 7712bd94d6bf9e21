// Program: runs a Plan on some envs, simulated or real, and keeps its books.
//
// Threads: the books are relaxed atomics, which hide no race from ThreadSanitizer.
// Ownership: it must outlive the envs, whose shutdown still runs handlers.
#pragma once

#include <atomic>
#include <concepts>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include <missive/missive.hpp>

#include "support/program_plan.hpp"

namespace support::programs {

using namespace missive;

struct Token {
    static constexpr auto wireName = "program.Token";
    int hopsLeft = 0;
    int copies = 1;
    std::uint64_t dice = 0; // decides what becomes of it
    bool isCounted = false;
    void serialize(auto& archive) { archive(hopsLeft, copies, dice, isCounted); }
};
struct Question {
    static constexpr auto wireName = "program.Question";
    using Reply = void;
    std::uint64_t dice = 0;
    void serialize(auto& archive) { archive(dice); }
};
using PlayerApi = Protocol<Token, Question>;
using PlayerRef = RpcEndpointRef<PlayerApi>;

class Tally {
public:
    std::int64_t add(std::int64_t amount) {
        return value_.fetch_add(amount, std::memory_order_relaxed) + amount;
    }
    void raiseTo(std::int64_t level) {
        for (std::int64_t seen = get();
             seen < level &&
             !value_.compare_exchange_weak(seen, level, std::memory_order_relaxed);) {
        }
    }
    std::int64_t get() const { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<std::int64_t> value_{0};
};

class Program {
public:
    explicit Program(Plan chosen) : plan(std::move(chosen)) {}

    // Only the fault may end a wait.
    RpcEnvConfig config() const {
        RpcEnvConfig settings{.port = 0,
                              .askTimeout = 1h,
                              .sendTimeout = 1h,
                              .mailboxCapacity = static_cast<std::size_t>(plan.capacity)};
        settings.maxReconnectDelay = 2ms; // an ask of an env that has left waits that long
        settings.onLog = [](LogLevel /*level*/, std::string_view /*line*/) {};
        return settings;
    }

    template <class Env>
    void setUp(const std::vector<Env*>& envs);

    // The feeders take turns. Calls `pause` now and then, and `strike` when the fault is due.
    template <std::invocable Pause, std::invocable Strike>
    void feed(const Pause& pause, const Strike& strike) {
        const std::int64_t rounds = std::ranges::max(plan.feeders, {}, &Feeder::tokens).tokens;
        std::uint64_t dice = 0;
        for (std::int64_t round = 0; round < rounds; ++round) {
            for (const Feeder& feeder : plan.feeders) {
                if (round < feeder.tokens) {
                    send(feeder.env, feeder.entrance, {feeder.hops, feeder.copies, roll(++dice)});
                }
            }
            if (round % 64 == 0) {
                pause();
            }
            if (round == rounds / 2) {
                strike();
            }
        }
    }

    const PlayerRef& refTo(std::size_t player, std::size_t fromEnv) const {
        return refs_[fromEnv][player];
    }

    bool answersBystander(Duration timeout) const {
        return static_cast<bool>(bystander_.ask(Question{}, timeout).result());
    }

    // Every token that the fault cannot have taken is handled, and a stopped player has ended.
    bool hasDrained() const {
        return waiting_.get() == 0 && (plan.fault != Fault::PlayerStops || stopped_.get() > 0);
    }

    const Plan plan;
    Tally mostWaiting;
    Tally failures;

private:
    struct Player;
    struct Bystander;

    void send(std::size_t fromEnv, std::size_t player, Token token) {
        token.isCounted = !plan.isLost(fromEnv) && !plan.isDoomed(player);
        count(token.isCounted, 1);
        refTo(player, fromEnv).send(token);
    }

    void count(bool isCounted, int change) {
        mostWaiting.raiseTo(waiting_.add(isCounted ? change : 0));
    }

    void check(const Result<void>& answer) {
        const bool mayBeGone = plan.fault == Fault::PlayerStops || plan.fault >= Fault::EnvLeaves;
        if (!answer && (!mayBeGone || answer.error().code() == Errc::Timeout ||
                        answer.error().code() == Errc::Overloaded)) {
            failures.add(1);
        }
    }

    std::vector<std::vector<PlayerRef>> refs_; // by env, and then by player
    PlayerRef bystander_;
    Tally waiting_; // tokens that were sent, and are not yet done with
    Tally stopped_;
};

struct Program::Player : RpcEndpoint<PlayerApi> {
    Player(Program* owner, std::size_t index)
        : program(*owner), role(owner->plan.roles[index]), isDoomed(owner->plan.isDoomed(index)) {}

    Task<> receive(Token token) {
        const std::uint64_t dice = roll(token.dice);
        const int copies = role.multiplies && dice % 4 == 0 ? 2 : token.copies;
        for (int copy = 0; copy < copies && token.hopsLeft > 0; ++copy) {
            pass({token.hopsLeft - 1, 1, roll(dice + static_cast<unsigned>(copy))});
        }
        if (role.waitsEvery > 0 && (dice >> 32U) % role.waitsEvery == 0) {
            const Future<void> answer = askAdvisor(dice);
            if (role.blocksToWait) {
                program.check(answer.result());
            } else {
                program.check(co_await answer.asResult());
            }
        }
        if (role.timePerToken > 0us) {
            const Future<void> pause = delay(role.timePerToken);
            program.check(co_await pause.asResult());
        }
        program.count(token.isCounted, -1);
    }

    void receiveAndReply(Question question, RpcCallContext<void> call) const {
        const std::uint64_t dice = roll(question.dice);
        if (dice % 8 == 0 && !role.next.empty()) {
            program.send(role.env, role.next.front(), {0, 1, dice});
        }
        if (!role.defersAnswers) {
            call.reply();
            return;
        }
        askAdvisor(dice).then(
            [call = std::move(call)](const Result<void>& /*answer*/) mutable { call.reply(); });
    }

    void onError(const std::exception_ptr& /*error*/) const { program.failures.add(1); }
    void onStop() const { program.stopped_.add(1); }

    Future<void> askAdvisor(std::uint64_t dice) const {
        return program.refTo(role.advisor.value_or(0), role.env).ask(Question{dice});
    }

    void pass(const Token& token) const {
        const std::size_t next = role.next[(token.dice >> 20U) % role.next.size()];
        if (!role.asksBeforePassing) {
            program.send(role.env, next, token);
            return;
        }
        program.count(!isDoomed, 1);
        askAdvisor(token.dice).then([this, next, token](const Result<void>& answer) {
            program.check(answer);
            program.send(role.env, next, token);
            program.count(!isDoomed, -1);
        });
    }

    Program& program;
    const Role& role;
    const bool isDoomed;
};

struct Program::Bystander : RpcEndpoint<PlayerApi> {
    static void receive(Token /*token*/) {}
    static void receive(Question /*question*/) {}
};

template <class Env>
void Program::setUp(const std::vector<Env*>& envs) {
    const auto nameOf = [](std::size_t player) { return "player" + std::to_string(player); };
    for (std::size_t player = 0; player < plan.roles.size(); ++player) {
        Env& home = *envs[plan.roles[player].env];
        plan.roles[player].isConcurrent
            ? home.template setupEndpoint<Player>(nameOf(player), Concurrent{}, this, player)
            : home.template setupEndpoint<Player>(nameOf(player), this, player);
    }
    for (Env* const env : envs) {
        std::vector<PlayerRef>& refs = refs_.emplace_back();
        for (const Role& role : plan.roles) {
            refs.push_back(env->template lazyEndpointRef<PlayerApi>(envs[role.env]->address(),
                                                                    nameOf(refs.size())));
        }
    }
    Env& home = *envs[plan.bystandersEnv];
    home.template setupEndpoint<Bystander>("bystander");
    bystander_ = envs.front()->template lazyEndpointRef<PlayerApi>(home.address(), "bystander");
}

} // namespace support::programs
