// The tests' main, with a watchdog that ends a hung test case and says which one it was.
//
// A case has two minutes, or what `doctest::timeout(seconds)` gives it. MISSIVE_TEST_SECONDS
// overrides both, for a long run or a debugger.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <iostream>

namespace {

std::chrono::duration<double> timeLimit(const doctest::TestCaseData& test) {
    if (const char* seconds = std::getenv("MISSIVE_TEST_SECONDS")) {
        return std::chrono::duration<double>(std::strtod(seconds, nullptr));
    }
    return std::chrono::duration<double>(test.m_timeout > 0 ? test.m_timeout : 120);
}

class Watchdog : public doctest::IReporter {
public:
    explicit Watchdog(const doctest::ContextOptions& /*options*/) {}

    void test_case_start(const doctest::TestCaseData& test) override {
        ended_ = {};
        watching_ = std::async(std::launch::async, [&test, ended = ended_.get_future()] {
            const auto limit = timeLimit(test);
            if (ended.wait_for(limit) == std::future_status::timeout) {
                std::cerr << test.m_file << ':' << test.m_line << ": \"" << test.m_name
                          << "\" is still running after " << limit.count() << " s\n";
                std::abort();
            }
        });
    }

    void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {
        // Breaking the promise wakes the thread too, and doctest's crash handler may call twice.
        ended_ = {};
    }

    void report_query(const doctest::QueryData& /*query*/) override {}
    void test_run_start() override {}
    void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
    void test_case_reenter(const doctest::TestCaseData& /*test*/) override {}
    void test_case_exception(const doctest::TestCaseException& /*error*/) override {}
    void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
    void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
    void subcase_end() override {}
    void log_assert(const doctest::AssertData& /*assertion*/) override {}
    void log_message(const doctest::MessageData& /*message*/) override {}

private:
    std::future<void> watching_;
    std::promise<void> ended_;
};

} // namespace

DOCTEST_REGISTER_LISTENER("watchdog", 0, Watchdog);
