// PollerLoan: when a caller reads its own replies.
#include <missive/detail/pool/poller_loan.hpp>

#include <doctest/doctest.h>

namespace poller_loan_test {

using namespace missive;
using detail::PollerLoan;
using namespace std::chrono_literals;

struct Caller {
    // Returns how many of the calls borrowed the poller.
    unsigned call(unsigned times, Duration gap, bool isWorker = false) {
        unsigned borrowed = 0;
        for (; times > 0; --times) {
            const bool borrows = loan.beginWait(now += gap);
            loan.endWait(now += 1ms, borrows, isWorker);
            borrowed += borrows ? 1 : 0;
        }
        return borrowed;
    }

    PollerLoan loan;
    TimePoint now{1h};
};

TEST_CASE_FIXTURE(Caller, "the poller is lent only after many quick calls, and until they cease") {
    CHECK(call(100, 1ms) == 0);
    CHECK(call(PollerLoan::callsBeforeLending + 9, 1us) == 10);
    loan.recallIfUnused(now + 1us);
    CHECK(loan.isLent());
    loan.recallIfUnused(now + 1ms);
    CHECK(!loan.isLent());
}

TEST_CASE_FIXTURE(Caller, "a loan lasts through a slow reply, and ends if another thread waits") {
    call(100, 1us);
    REQUIRE(loan.beginWait(now));
    loan.recallIfUnused(now += 1s);
    CHECK(loan.isLent());
    CHECK(!loan.beginWait(now));
    loan.endWait(now, true, false);
    CHECK((!loan.isLent() && loan.isAnyWaiting()));
}

TEST_CASE_FIXTURE(Caller, "a worker gives the poller back after each call") {
    CHECK(call(100, 1us, true) > 0);
    CHECK(!loan.isLent());
}

} // namespace poller_loan_test
