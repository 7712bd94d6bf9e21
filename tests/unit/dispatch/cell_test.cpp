// The lifecycle and the mailbox of a cell, with no env around it.
#include <stdexcept>

#include <doctest/doctest.h>

#include <missive/detail/dispatch/cell.hpp>

#include "support/bare_cell.hpp"

namespace cell_test {

using namespace support::bare;

void throwBoom() {
    throw std::runtime_error("boom");
}

TEST_CASE_FIXTURE(OneCell, "onStart runs first, then the accepted messages, then onStop") {
    cell.send("early");
    cell.start();
    cell.send("late");
    cell.stop();
    cell.send("closed");
    CHECK(cell.advance() == "refused:closed start early late stop finished ");
    CHECK(cell.status().handled == 2);
}

TEST_CASE_FIXTURE(OneCell, "a handler that throws reaches onError, and the cell goes on") {
    cell.start();
    cell.send("a", throwBoom);
    cell.send("b");
    CHECK(cell.advance() == "start a error:boom b ");
}

TEST_CASE_FIXTURE(OneCell, "after an onStart that throws, nothing runs but onError") {
    cell.atStart = throwBoom;
    cell.send("a");
    cell.start();
    CHECK(cell.advance() == "start failed error:boom refused:a finished ");
}

TEST_CASE_FIXTURE(OneCell, "a paused cell opens only signals, and a stop waits for it") {
    cell.start();
    cell.send("a", [&] { cell.pause(); });
    cell.send("b");
    CHECK(cell.advance() == "start a ");
    cell.send("c");
    CHECK(cell.manual.jobs.empty());
    cell.stop();
    cell.notify(makeSignal([&] { cell.log += "signal "; }));
    CHECK(cell.advance() == "signal ");
    cell.notify(makeSignal([&] { cell.resume(); }));
    CHECK(cell.advance() == "b c stop finished ");
}

TEST_CASE_FIXTURE(OneCell, "signals overtake messages, and keep their own order") {
    cell.start();
    cell.advance();
    cell.send("a", [&] {
        cell.send("b");
        cell.notify(makeSignal([&] { cell.log += "1 "; }));
        cell.notify(makeSignal([&] { cell.log += "2 "; }));
    });
    CHECK(cell.advance() == "a 1 2 b ");
}

TEST_CASE_FIXTURE(OneCell, "a turn ends after a quarter of the capacity, and gives room back") {
    for (int index = 0; index < 8; ++index) {
        cell.send("m", [] {}, sourceOf(&cell));
    }
    CHECK(cell.seemsFull());
    const auto room = make<detail::Promise>(cell, Purpose::Room);
    cell.awaitRoom(*room);
    cell.start();
    CHECK(!room->isSettled());
    cell.manual.jobs.pop()->run(YieldFlag());
    CHECK(cell.fill() == 5.0 / 8);
    CHECK(room->isSettled());
}

TEST_CASE_FIXTURE(OneCell,
                  "a waiting reply is load, unless it is a signal, which is never booked") {
    for (const bool isSignal : {true, false}) {
        Envelope& reply =
            makeTask([](Behaviour* /*object*/) {}, plainThreads, Envelope::Kind::Reaction);
        reply.bytes = 4000;
        reply.isSignal = isSignal;
        cell.notify(reply);
        CHECK(cell.fill() == (isSignal ? 0 : 0.5));
    }
    cell.start();
    cell.advance();
    CHECK(cell.fill() == 0);
}

TEST_CASE_FIXTURE(OneCell, "past its maximum a mailbox refuses messages") {
    for (int index = 0; index < 100; ++index) {
        cell.send("m");
    }
    cell.send("extra");
    CHECK(cell.log == "refused:extra ");
    cell.start();
}

TEST_CASE_FIXTURE(OneCell, "an overdue shutdown refuses what is queued, and still runs onStop") {
    cell.start();
    cell.send("a", [&] { env->stage = Stage::Overdue; });
    cell.send("b");
    cell.stop();
    CHECK(cell.advance() == "start a refused:b stop finished ");
}

} // namespace cell_test
