#include <chrono>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include <doctest/doctest.h>

#include "support/observed_env.hpp"

namespace promise_test {

using missive::Errc;
using missive::Promise;
using support::checkFails;

struct Fixture {
    support::ObservedEnv env{{.shutdownTimeout = std::chrono::milliseconds(20)}};
    support::ActorRef source = env.actor();
    int aborts = 0;
};

TEST_CASE_FIXTURE(Fixture, "a promise's first outcome stands") {
    const Promise<std::unique_ptr<int>> promise(source, [this] { ++aborts; });
    CHECK_FALSE((promise.hasOutcome() || promise.future().isReady()));
    promise.setValue(std::make_unique<int>(1));
    promise.setValue(std::make_unique<int>(2));
    promise.setError({Errc::HandlerFailed, "too late"});
    promise.future().abort();
    CHECK(promise.hasOutcome());
    CHECK(*promise.future().get() == 1);
    CHECK(aborts == 0);
}

TEST_CASE_FIXTURE(Fixture, "a promise's error reaches its future unchanged") {
    const Promise<void> promise(source);
    promise.setError({Errc::TooLarge, "far too large"});
    promise.setValue();
    CHECK(std::string(checkFails(promise.future(), Errc::TooLarge).what()) == "far too large");
}

TEST_CASE_FIXTURE(Fixture, "a promise that is dropped or overwritten fails with NoReply") {
    const missive::Future<int> dropped = Promise<int>(source).future();
    checkFails(dropped, Errc::NoReply);
    Promise<int> promise(source);
    const missive::Future<int> first = promise.future();
    promise = Promise<int>(source);
    checkFails(first, Errc::NoReply);
    CHECK_FALSE(promise.hasOutcome());
}

TEST_CASE_FIXTURE(Fixture,
                  "an abort hook runs before the future ends, and may still give a value") {
    bool isTooLate = false;
    Promise<int> promise;
    promise = Promise<int>(source, [&] {
        ++aborts;
        CHECK_FALSE(promise.hasOutcome());
        if (isTooLate) {
            promise.setValue(7);
        }
    });
    SUBCASE("it lets the abort happen") {
        promise.future().abort();
        checkFails(promise.future(), Errc::Aborted);
    }
    SUBCASE("it gives a value") {
        isTooLate = true;
        promise.future().abort();
        CHECK(promise.future().get() == 7);
    }
    CHECK(aborts == 1);
}

TEST_CASE_FIXTURE(Fixture, "a promise ends with its env, and so frees a handler that waits") {
    const Promise<void> promise(source, [this] { ++aborts; });
    const support::Diary outcomes;
    const support::Signal entered;
    source.send(support::Do{[&](auto& /*actor*/) {
        entered.raise();
        outcomes.add(support::outcomeOf(promise.future().result()));
    }});
    entered.await();
    env.finish();
    CHECK(outcomes.text() == "EnvStopped");
    CHECK(aborts == 1);
    checkFails(Promise<void>(source).future(), Errc::EnvStopped);
}

TEST_CASE("a promise needs an endpoint, and an empty one throws") {
    checkFails([] { Promise<int>{support::ActorRef()}; }, Errc::InvalidAddress);
    CHECK_THROWS_AS(Promise<int>().future(), std::logic_error);
}

} // namespace promise_test
