// ReceiveWindow: which credit and debt is written, and how soon.
#include <cstdint>
#include <string>

#include <doctest/doctest.h>

#include <missive/detail/wire/receive_window.hpp>

#include "story.hpp"

namespace wire_test::receive_window {

namespace wire = missive::detail;
using Due = wire::ReceiveWindow::Due;

struct Receiving {
    explicit Receiving(std::uint64_t features = wire::debtFeature) {
        window.open({16, 1600}, features, 2000);
    }

    std::string write() {
        wire::FrameBuffer out;
        window.writeTo(out);
        CHECK_FALSE(window.hasNews());
        return storyOf(missive::asText(out.bytes()));
    }

    wire::ReceiveWindow window;
    wire::Ptr<wire::CreditAccount> one = wire::make<wire::CreditAccount>(1U);
    wire::Ptr<wire::CreditAccount> two = wire::make<wire::CreditAccount>(2U);
};

TEST_CASE("receive window: credit is due at once when all channels owe a quarter of a window") {
    const struct {
        wire::Load second;
        Due due;
    } rows[] = {{{}, Due::Never}, {{2, 299}, Due::Soon}, {{3, 3}, Due::Now}, {{1, 300}, Due::Now}};
    for (const auto& row : rows) {
        Receiving from;
        CHECK(from.window.returnCredit(*from.one, {{1, 100}}) == Due::Soon);
        CHECK(from.window.returnCredit(*from.two, {row.second}) == row.due);
        from.write();
        CHECK(from.window.returnCredit(*from.one, {{1, 100}}) == Due::Soon);
    }
}

TEST_CASE_FIXTURE(Receiving, "receive window: credit adds up, and is granted when it is written") {
    window.returnCredit(*two, {{1, 10}});
    window.returnCredit(*one, {{1, 20}});
    window.returnCredit(*two, {{2, 30}});
    CHECK(two->granted().messages == 0);
    CHECK(write() == "Credit 2 3 40, Credit 1 1 20");
    CHECK(two->granted().messages == 3);
    CHECK(write().empty());
}

TEST_CASE_FIXTURE(Receiving, "receive window: only the latest debt is written, ahead of credit") {
    window.returnCredit(*one, {{1, 10}});
    CHECK(window.setDebt(*one, {1, 10}) == Due::Soon);
    CHECK(window.setDebt(*one, {2, 20}) == Due::Soon);
    CHECK(write() == "Debt 1 2 20, Credit 1 1 10");
    CHECK(window.setDebt(*one, {2, 20}) == Due::Never);
    CHECK(window.setDebt(*one, {}) == Due::Now);
    CHECK(write() == "Debt 1 0 0");
}

TEST_CASE("receive window: a peer that has not announced debt gets none") {
    Receiving from(~wire::allFeatures);
    CHECK(from.window.setDebt(*from.one, {1, 10}) == Due::Never);
    from.window.returnCredit(*from.one, {{1, 10}});
    CHECK(from.write() == "Credit 1 1 10");
}

TEST_CASE_FIXTURE(Receiving,
                  "receive window: expediting covers what is owed, and one more credit") {
    CHECK(window.expedite(*two) == Due::Never);
    CHECK(window.returnCredit(*one, {{1, 10}}) == Due::Soon);
    CHECK(window.expedite(*one) == Due::Now);
    write();
    for (const Due due : {Due::Now, Due::Soon}) {
        CHECK(window.returnCredit(*one, {{1, 10}}) == due);
        write();
    }
    CHECK(window.returnCredit(*two, {{1, 10}}) == Due::Now);
}

TEST_CASE("receive window: a new connection window goes at once, to a peer that knows of them") {
    Receiving old;
    CHECK(old.window.resize(1000) == Due::Never);
    CHECK(old.write().empty());

    Receiving from(wire::windowFeature);
    CHECK(from.window.resize(2000) == Due::Never);
    from.window.returnCredit(*from.one, {{1, 10}});
    CHECK(from.window.resize(1000) == Due::Now);
    CHECK(from.window.resize(500) == Due::Now);
    CHECK(from.write() == "Window 500, Credit 1 1 10");
}

TEST_CASE("receive window: credit is due at once when half the connection's window is in use") {
    const std::uint64_t owed = wire::costOf({1, 10});
    for (const std::uint64_t unhandled : {999 - owed, 1000 - owed}) {
        Receiving from(wire::windowFeature);
        CHECK(from.window.returnCredit(*from.one, {{1, 10}}, unhandled) ==
              (unhandled + owed < 1000 ? Due::Soon : Due::Now));
    }
}

TEST_CASE_FIXTURE(Receiving, "receive window: a goodbye confirms all that arrived, and only once") {
    one->received = {{5, 50}, 5};
    window.returnCredit(*one, {{1, 10}, 1});
    write();
    window.returnCredit(*one, {{1, 10}, 1});
    window.close(*one);
    window.close(*two);
    CHECK(window.returnCredit(*one, {{3, 30}, 3}) == Due::Never);
    CHECK(window.setDebt(*one, {3, 30}) == Due::Never);
    CHECK(write() == "Credit 1 4 40");
}

} // namespace wire_test::receive_window
