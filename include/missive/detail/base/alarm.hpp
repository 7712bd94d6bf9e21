// Alarm: something that Alarms can ring.
#pragma once

#include <cstdint>

#include <missive/api/time.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/retrying_containers.hpp>

namespace missive::detail {

class Alarm : public Counted {
public:
    // `cancelled` means that the env has ended before the time came.
    virtual void ring(bool cancelled) noexcept = 0;
    virtual bool isAsk() const noexcept = 0;

    Duration delay() const noexcept { return delay_; }

private:
    friend class Alarms;
    enum class State : std::uint8_t { Off, Undated, Dated };

    State state_ = State::Off; // guarded by the shard's lock, like place_ and slot_
    std::uint8_t shard_ = 0;
    RetryingMultimap<TimePoint, Alarm*>::iterator place_;
    Duration delay_{};
    std::uint32_t slot_ = 0;
};

} // namespace missive::detail
