// Chains of tasks that are far deeper than the stack.
#include "support/observed_env.hpp"

#include <optional>

#include "support/foreign.hpp"

namespace deep_tasks_test {

using namespace missive;
using namespace support;

constexpr int depth = 200'000 / loopDivisor;

Task<int> askAndRecurse(ServiceRef other, int levels) {
    if (levels == 0) {
        co_return 0;
    }
    co_await other.ask<Echo>("");
    const int below = co_await askAndRecurse(other, levels - 1);
    co_return below + 1;
}

// Counts the levels that were destroyed in the order in which a stack unwinds.
struct Level {
    Level(int place, int& count) : number(place), unwound(count) {}
    Level(const Level&) = delete;
    ~Level() { unwound += unwound == number ? 1 : 0; }

    int number;
    int& unwound;
};

Task<> descend(int levels, int& unwound, const std::function<Task<>()>& atBottom) {
    const Level level(levels, unwound);
    Task<> next = levels > 0 ? descend(levels - 1, unwound, atBottom) : atBottom();
    co_await next;
}

Task<> wrap(Task<> inner, std::shared_ptr<int> levels) {
    co_await inner;
    ++*levels;
}

Task<> nothing() {
    co_return;
}

EagerTask own(Task<> task) {
    co_await task;
}

TEST_CASE("a task that asks and then awaits itself returns from any depth") {
    const ObservedEnv env({.threads = 1, .askTimeout = std::chrono::hours(1)});
    const ActorRef other = env.actor();
    int levels = 0;
    env.actor().askSync(
        Await{[&](Actor&) -> Task<> { levels = co_await askAndRecurse(other, depth); }});
    CHECK(levels == depth);
}

TEST_CASE("an exception passes through a chain of tasks of any depth") {
    const ObservedEnv env({.askTimeout = std::chrono::hours(1)});
    int unwound = 0;
    const std::function<Task<>()> fail = []() -> Task<> {
        co_await nothing();
        throw std::runtime_error("at the bottom");
    };
    checkFails(env.actor().ask(Await{[&](Actor&) { return descend(depth, unwound, fail); }}),
               Errc::HandlerFailed, {"at the bottom"});
    CHECK(unwound == depth + 1);
}

TEST_CASE("a suspended chain of tasks of any depth is destroyed innermost first") {
    int unwound = 0;
    const std::function<Task<>()> stay = []() -> Task<> { co_await std::suspend_always(); };
    {
        const EagerTask owner = own(descend(depth, unwound, stay));
        CHECK(unwound == 0);
    }
    CHECK(unwound == depth + 1);
}

TEST_CASE("tasks that own each other to any depth are destroyed, whether or not they have run") {
    const auto levels = std::make_shared<int>(0);
    std::optional<Task<>> chain = nothing();
    for (int level = 0; level < depth; ++level) {
        chain = wrap(std::move(*chain), levels);
    }
    SUBCASE("unstarted") {
        chain.reset();
    }
    SUBCASE("finished") {
        own(std::move(*chain));
        CHECK(*levels == depth);
    }
    CHECK(levels.use_count() == 1);
}

TEST_CASE("a task that is destroyed while it awaits a future is not resumed") {
    const ObservedEnv env;
    const Script script;
    const ActorRef actor = env.actor(script);
    const auto wait = [&]() -> Task<> {
        co_await actor.ask<Query>();
        script.diary.add("resumed");
    };
    SUBCASE("inside an endpoint") {
        within(env.actor(), [&](Actor&) { own(wait()); });
    }
    SUBCASE("outside") {
        own(wait());
    }
    script.unanswered.first()->reply("late");
    env.finish();
    CHECK(script.diary.text().empty());
}

} // namespace deep_tasks_test
