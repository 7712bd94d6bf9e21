// SpinWait: the pauses between tries at something that another thread will let go of in a moment.
//
// It spins, then yields, then sleeps. Only sleeping lets a thread of lower priority have the core,
// so without it a real-time thread would keep out the very thread that it waits for.
#pragma once

#include <chrono>
#include <thread>

#include <missive/detail/base/processor.hpp>

namespace missive::detail {

class SpinWait {
public:
    void pause() noexcept {
        if (round_ == yieldRounds) {
            std::this_thread::sleep_for(std::chrono::microseconds(50));
            return;
        }
        if (round_ < spinRounds) {
            for (unsigned i = 0; i < 2U << round_; ++i) {
                relaxCore();
            }
        } else {
            std::this_thread::yield();
        }
        ++round_;
    }

private:
    static constexpr unsigned spinRounds = 8;
    static constexpr unsigned yieldRounds = 64;

    unsigned round_ = 0;
};

} // namespace missive::detail
