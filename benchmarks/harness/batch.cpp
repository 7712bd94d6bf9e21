// The parts of Batch that are off the per-message path. Its atomics are sequentially consistent.
#include "harness/batch.hpp"

#include <stdexcept>
#include <string>
#include <thread>

namespace bench {

void Batch::settle(Count sum, Count messages) {
    sum_ += sum;
    if (unsettled_.fetch_sub(messages) == messages) {
        isSettled_ = true;
        isSettled_.notify_one();
    }
}

void Batch::reset(Count count) {
    count_ = count;
    issued_ = completed_ = replySum_ = 0;
    latencies_.clear();
    sum_ = 0;
    unsettled_ = count;
    isSettled_ = false;
    start_ = Clock::now();
}

void Batch::wait() const {
    isSettled_.wait(false);
    const Count expected = expectedSum(count_, payloadDigest_);
    if (sum_ != expected) {
        throw std::runtime_error("the checksum of " + std::to_string(count_) + " messages is " +
                                 std::to_string(sum_) + ", not " + std::to_string(expected));
    }
}

void Batch::sleepUntilDue(Count index) const {
    const Clock::duration second = std::chrono::seconds(1);
    std::this_thread::sleep_until(start_ + (second * index / options_.rate));
}

} // namespace bench
