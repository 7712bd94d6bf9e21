// PollToken: one thread polls at a time.
#include <missive/detail/pool/poll_token.hpp>

#include <doctest/doctest.h>

namespace poll_token_test {

using namespace missive::detail;

struct Events final : Poller {
    bool poll() noexcept override { return left > 0 && left-- > 0; }
    void wait() noexcept override { poll(); }
    void interrupt() noexcept override { ++left; }

    int left = 5;
};

TEST_CASE("only the holder of the token polls, and only as much as it asks for") {
    PollToken token;
    CHECK(!token.tryTake());
    const auto events = std::make_shared<Events>();
    token.attach(events);
    REQUIRE(token.tryTake());
    CHECK((!token.tryTake() && !token.poll(1)));
    token.release();
    token.forgetUse();
    CHECK(!token.wasUsed());
    CHECK(token.poll(3));
    CHECK(events->left == 2);
    CHECK((token.poll(3) && !token.poll(3)));
    CHECK((token.wasUsed() && token.isFree()));
}

} // namespace poll_token_test
