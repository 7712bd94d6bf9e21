// Random programs under back-pressure, in the simulator: every circle drains, no feeder runs free,
// and a bystander is answered throughout.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include <doctest/doctest.h>

#include <missive/testing.hpp>

namespace circles_test {

using namespace missive;
using namespace std::chrono_literals;

struct Token {
    static constexpr auto wireName = "circles.Token";
    int hopsLeft = 0;
    int copies = 1;
    std::uint64_t dice = 0; // decides what becomes of it
};
struct Question {
    static constexpr auto wireName = "circles.Question";
    using Reply = void;
    std::uint64_t dice = 0;
};
using Api = Protocol<Token, Question>;
using Ref = RpcEndpointRef<Api>;

std::uint64_t roll(std::uint64_t dice) {
    dice = (dice + 0x9e3779b97f4a7c15U) * 0xbf58476d1ce4e5b9U;
    return dice ^ (dice >> 29U);
}

// Tokens may go anywhere. Questions go only to an earlier endpoint, so that the program has no
// deadlock of its own.
struct Role {
    std::vector<Ref> next;
    Ref advisor;
    unsigned waitsEvery = 0; // tokens, for its advisor's answer
    bool blocksToWait = false;
    bool asksBeforePassing = false; // with then()
    bool defersAnswers = false;     // until its own advisor has answered
    bool multiplies = false;
    Duration timePerToken{};
};

struct Books {
    std::int64_t tokens = 0; // sent, and not yet done with
    std::int64_t mostTokens = 0;
    std::int64_t handled = 0;
    int failures = 0;

    void send(const Ref& to, const Token& token) {
        mostTokens = std::max(mostTokens, ++tokens);
        to.send(token);
    }
};

struct Player : RpcEndpoint<Api> {
    const Role* role;
    Books* books;

    Task<> receive(Token token) {
        const std::uint64_t dice = roll(token.dice);
        const int copies = role->multiplies && dice % 4 == 0 ? 2 : token.copies;
        for (int copy = 0; copy < copies && token.hopsLeft > 0; ++copy) {
            pass({token.hopsLeft - 1, 1, roll(dice + static_cast<unsigned>(copy))});
        }
        if (role->waitsEvery > 0 && (dice >> 32U) % role->waitsEvery == 0) {
            const Future<void> answer = role->advisor.ask(Question{dice});
            if (role->blocksToWait) {
                books->failures += answer.result() ? 0 : 1;
            } else {
                co_await answer;
            }
        }
        if (role->timePerToken > Duration()) {
            co_await delay(role->timePerToken);
        }
        --books->tokens;
        ++books->handled;
    }

    void receiveAndReply(Question question, RpcCallContext<void> call) const {
        const std::uint64_t dice = roll(question.dice);
        if (dice % 8 == 0) {
            books->send(role->next.front(), {0, 1, dice});
        }
        if (!role->defersAnswers) {
            call.reply();
            return;
        }
        role->advisor.ask(Question{dice})
            .then(
                [call = std::move(call)](const Result<void>& /*answer*/) mutable { call.reply(); });
    }

    void onError(const std::exception_ptr& /*error*/) const { ++books->failures; }

    void pass(const Token& token) const {
        const Ref& to = role->next[(token.dice >> 20U) % role->next.size()];
        if (!role->asksBeforePassing) {
            books->send(to, token);
            return;
        }
        ++books->tokens;
        role->advisor.ask(Question{token.dice}).then([this, to, token](const Result<void>& answer) {
            books->failures += answer ? 0 : 1;
            --books->tokens;
            books->send(to, token);
        });
    }
};

class Program {
public:
    Program(Simulator& sim, bool mayMultiply)
        : capacity(8 << pick(sim, 3)), sim_(sim), roles_(2 + sim.random(7)) {
        const RpcEnvConfig config{.port = port,
                                  .askTimeout = 1h,
                                  .sendTimeout = 1h,
                                  .mailboxCapacity = static_cast<std::size_t>(capacity)};
        for (int left = oneIn(2) ? 1 : 1 + pick(sim, 4); left > 0; --left) {
            nodes_.emplace_back(sim, "host" + std::to_string(left), config);
        }
        for (Role& role : roles_) {
            const SimNode& home = anyNode();
            const std::string name = "player" + std::to_string(homes_.size());
            oneIn(6) ? home->setupEndpoint<Player>(name, Concurrent{}, &role, &books)
                     : home->setupEndpoint<Player>(name, &role, &books);
            homes_.push_back(&home);
        }
        const bool asks = !oneIn(3);
        for (std::size_t index = 0; index < roles_.size(); ++index) {
            cast(index, asks && index > 0, mayMultiply);
        }
        const SimNode& home = anyNode();
        home->setupEndpoint<Player>("bystander", &idle_, &books);
        bystander_ = anyNode()->lazyEndpointRef<Api>({home.host(), port}, "bystander");
    }

    std::int64_t players() const { return std::ssize(roles_); }
    std::int64_t envs() const { return std::ssize(nodes_); }

    // A ref to some player, from some env.
    Ref anyEntrance() { return refTo(sim_.random(roles_.size()), anyNode()); }

    bool answersBystander() const {
        // The dice are such that it sends nothing.
        return static_cast<bool>(bystander_.ask(Question{1}, 100ms).result());
    }

    const int capacity;
    Books books;

private:
    static constexpr int port = 7077;

    static int pick(Simulator& sim, unsigned limit) { return static_cast<int>(sim.random(limit)); }
    bool oneIn(unsigned chances) { return sim_.random(chances) == 0; }

    const SimNode& anyNode() {
        return *std::next(nodes_.begin(), pick(sim_, static_cast<unsigned>(nodes_.size())));
    }

    Ref refTo(std::size_t index, const SimNode& from) const {
        return from->lazyEndpointRef<Api>({homes_[index]->host(), port},
                                          "player" + std::to_string(index));
    }

    void cast(std::size_t index, bool asks, bool mayMultiply) {
        Role& role = roles_[index];
        for (int left = 1 + pick(sim_, 2); left > 0; --left) {
            role.next.push_back(refTo(sim_.random(roles_.size()), *homes_[index]));
        }
        role.multiplies = mayMultiply && oneIn(3);
        role.timePerToken = oneIn(3) ? 200us : 0us;
        if (asks) {
            role.advisor = refTo(sim_.random(index), *homes_[index]);
            role.waitsEvery = oneIn(3) ? 1U << (2 * sim_.random(3)) : 0;
            role.blocksToWait = oneIn(4);
            role.asksBeforePassing = oneIn(4);
            role.defersAnswers = oneIn(2);
        }
    }

    Simulator& sim_;
    std::vector<Role> roles_;
    Role idle_;
    std::vector<const SimNode*> homes_;
    Ref bystander_;
    std::list<SimNode> nodes_; // last, since their shutdown still runs handlers
};

TEST_CASE("a finite workload drains, whatever the circles in its program") {
    for (const std::uint64_t seed : simSeeds(60)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Program program(sim, true);
        for (std::uint64_t feeders = 1 + sim.random(3); feeders > 0; --feeders) {
            const Ref entrance = program.anyEntrance();
            const int hops = 1 + static_cast<int>(sim.random(6));
            const bool bursts = sim.random(2) == 0; // one handler sends them all
            for (int left = bursts ? 1 : 4 * program.capacity; left > 0; --left) {
                program.books.send(
                    entrance, {hops, bursts ? 3 * program.capacity : 1, sim.random(1U << 30U)});
            }
            REQUIRE(program.answersBystander());
        }
        // A circle that only the expiry of its holds opens would take a second for each message.
        CHECK(sim.runUntil([&] { return program.books.tokens == 0; }, 10s));
        CHECK(sim.now() < 10s);
        CHECK(program.books.failures == 0);
    }
}

TEST_CASE("a feeder that never tires cannot make a program hold more than its shape allows") {
    for (const std::uint64_t seed : simSeeds(12)) {
        Simulator sim({.seed = seed});
        INFO(sim);
        Program program(sim, false);
        // Each player has a load for each env, which loans may double, and its replies.
        const std::int64_t bound = program.players() * (2 * program.envs() + 2) * program.capacity;
        const Ref entrance = program.anyEntrance();
        const int hops = 1 + static_cast<int>(sim.random(6));
        for (std::int64_t fed = 0; fed < 2 * bound; ++fed) {
            program.books.send(entrance, {hops, 1, sim.random(1U << 30U)});
            REQUIRE((fed % 256 != 0 || program.answersBystander()));
        }
        CHECK(program.books.mostTokens <= bound);
        CHECK(sim.now() < 30s);
        CHECK(program.books.failures == 0);
    }
}

} // namespace circles_test
