// YieldFlag: how a runner asks a job to return after the step in hand.
#pragma once

#include <bit>
#include <chrono>
#include <cstdint>

#include <missive/api/time.hpp>
#include <missive/detail/base/spin_lock.hpp>

namespace missive::detail {

class YieldFlag : public Relaxed<bool> {
public:
    using Relaxed::operator=;

    YieldFlag() = default;

    // For a runner that has no second thread to raise the flag.
    static YieldFlag afterAMillisecond() noexcept {
        return YieldFlag(std::chrono::steady_clock::now() + std::chrono::milliseconds(1));
    }

    // The clock costs as much as a quick step, so it is read ever more rarely.
    bool isDue(std::uint64_t stepsSoFar) const noexcept {
        return *this || (deadline_ != TimePoint() && std::has_single_bit(stepsSoFar) &&
                         std::chrono::steady_clock::now() > deadline_);
    }

private:
    explicit YieldFlag(TimePoint deadline) noexcept : deadline_(deadline) {}

    TimePoint deadline_;
};

} // namespace missive::detail
