// Responder: when credit and debt start a writer, and who waits for unwritten replies.
#include <chrono>
#include <string>

#include <doctest/doctest.h>

#include <missive/detail/net/responder.hpp>

#include "support/machine.hpp"
#include "unit/wire/story.hpp"

namespace responder_test {

namespace net = missive::detail;
using namespace std::chrono_literals;
using wire_test::mib;

struct Responding : net::WriteQueue::Drain {
    Responding() {
        queue->open({100, mib});
        net::Hello theirs;
        theirs.features = net::debtFeature;
        responder.open(theirs);
    }
    Responding(const Responding&) = delete;
    Responding& operator=(const Responding&) = delete;
    virtual ~Responding() { sim.advance(1s); } // the timer for credit points to the responder

    void start(net::WriteBy /*by*/) noexcept override { ++starts; }

    // One batch, as a writer takes it. Returns the frames ahead of any chunk.
    std::string write() {
        responder.putNews();
        std::string story = wire_test::storyOf(missive::asText(queue->ready().bytes()));
        queue->refill(batch);
        batch.assemble();
        batch.advance(mib);
        responder.onWritten().succeedAll();
        queue.keepWriter(queue->hasTurns());
        return story;
    }

    void replyLarge(const net::CreditAccount& about) {
        responder.answer(
            wire_test::bufferOf(wire_test::frame(wire_test::Reply, std::string(mib, 'x'))),
            net::WriteBy::Worker, &about);
    }
    net::Ptr<net::Promise> promise() { return net::make<net::Promise>(clock, net::Purpose::Room); }

    missive::Simulator sim;
    support::simulated::Machine machine{sim, "machine"};
    net::Target& clock = *net::Access::inside(machine.own);
    net::Counted owner;
    net::EnvBudget budget{{}};
    net::WriteQueue queue{*this, {100, mib}};
    net::Responder responder{owner, queue, clock, {.mailboxBytes = mib}, budget};
    net::Batch batch;
    net::Ptr<net::CreditAccount> one = net::make<net::CreditAccount>(1U);
    net::Ptr<net::CreditAccount> two = net::make<net::CreditAccount>(2U);
    int starts = 0;
};

TEST_CASE_FIXTURE(Responding, "responder: credit and new debt wait 20 ms for company") {
    responder.returnCredit(*one, {{1, 10}});
    responder.announceDebt(*one, {1, 10});
    sim.advance(19ms);
    CHECK(starts == 0);
    sim.advance(2ms);
    CHECK(starts == 1);
    CHECK(write() == "Debt 1 1 10, Credit 1 1 10");

    responder.announceDebt(*one, {});
    CHECK(starts == 2);
}

TEST_CASE_FIXTURE(Responding, "responder: expedited credit does not wait, nor does the next") {
    responder.returnCredit(*one, {{1, 10}});
    responder.expediteCredit(*one);
    CHECK(starts == 1);
    write();
    responder.returnCredit(*one, {{1, 10}});
    CHECK(starts == 2);
}

TEST_CASE_FIXTURE(Responding, "responder: a wait for unwritten replies ends when they flow") {
    const auto kept = promise();
    CHECK_FALSE(responder.addFlowWaiter(*one, *kept));
    replyLarge(*one);
    replyLarge(*one);
    CHECK(static_cast<bool>(responder.isStalled()));
    CHECK_FALSE(responder.addFlowWaiter(*two, *kept));
    REQUIRE(responder.addFlowWaiter(*one, *kept));

    write();
    CHECK_FALSE(kept->isSettled());
    while (queue->hasTurns()) {
        write();
    }
    CHECK_FALSE(static_cast<bool>(responder.isStalled()));
    CHECK(kept->isSettled());
}

TEST_CASE_FIXTURE(Responding, "responder: closing ends the stall and its waits") {
    const auto waiting = promise();
    replyLarge(*one);
    REQUIRE(responder.addFlowWaiter(*one, *waiting));
    responder.close().succeedAll();
    CHECK(waiting->isSettled());
    CHECK_FALSE(responder.addFlowWaiter(*one, *promise()));
}

} // namespace responder_test
