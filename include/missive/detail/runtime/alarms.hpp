// Alarms: all timeouts and timers of an env, on the driver's one timer.
//
// Nearly every ask is answered long before its timeout, so a long alarm is not even dated when it
// is armed. It waits in a plain list, and the few still there at the next tick are dated from
// then: never early, at most the driver's slack late, and with no clock read on the way.
//
// Threads: any. Each thread arms in its own shard.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <missive/detail/base/alarm.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/base/shards.hpp>
#include <missive/detail/base/spin_lock.hpp>
#include <missive/detail/pool/driver.hpp>

namespace missive::detail {

class Alarms {
public:
    explicit Alarms(Driver& driver) : driver_(driver), slack_(driver.timerSlack()) {}

    // Arm an alarm once, before any other thread sees it. It must be kept alive until it
    // is disarmed or has rung.
    void armAt(Alarm& alarm, TimePoint deadline) { arm(alarm, &deadline); }
    void armTimeout(Alarm& alarm, Duration delay) {
        alarm.delay_ = delay;
        if (slack_ > Duration() && delay / 100 >= slack_) {
            arm(alarm, nullptr);
        } else {
            armAt(alarm, saturatingAdd(driver_.now(), delay));
        }
    }

    void disarm(Alarm& alarm) noexcept {
        Shard& shard = shards_[alarm.shard_];
        const Locked guard(shard.lock);
        if (alarm.state_ == Alarm::State::Undated) {
            (shard.undated[alarm.slot_] = shard.undated.back())->slot_ = alarm.slot_;
            shard.undated.pop_back();
        } else if (alarm.state_ == Alarm::State::Dated) {
            shard.dated.erase(alarm.place_);
        }
        alarm.state_ = Alarm::State::Off;
    }

    // It rings a limited number and then asks for another tick, since the thread has other duties.
    void tick() noexcept {
        for (Shard& shard : shards_) {
            if (ring(shard, alarmsPerTick, false) == alarmsPerTick) {
                letOthersPass(shard);
                driver_.tickAt(driver_.now());
            }
        }
    }

    // Rings every alarm as cancelled, and from now on each one as it is armed.
    void close() noexcept {
        for (Shard& shard : shards_) {
            ring(shard, SIZE_MAX, true);
        }
    }

    std::size_t countAsks() {
        std::size_t count = 0;
        for (Shard& shard : shards_) {
            const Locked guard(shard.lock);
            for (const Alarm* alarm : shard.undated) {
                count += alarm->isAsk() ? 1 : 0;
            }
            for (const auto& [deadline, alarm] : shard.dated) {
                count += alarm->isAsk() ? 1 : 0;
            }
        }
        return count;
    }

private:
    static constexpr std::size_t alarmsPerTick = 1024; // in each shard

    struct alignas(64) Shard {
        SpinLock lock;
        bool closed = false;
        bool datingIsDue = false;
        TimePoint nextTick = TimePoint::max();
        TimePoint checkedUntil; // by letOthersPass()
        RetryingVector<Alarm*> undated;
        RetryingMultimap<TimePoint, Alarm*> dated;

        // It goes behind those with the same deadline. Most deadlines are the latest so far.
        void date(Alarm& alarm, TimePoint deadline) {
            alarm.place_ = dated.emplace_hint(dated.end(), deadline, &alarm);
            alarm.state_ = Alarm::State::Dated;
        }
    };

    void arm(Alarm& alarm, const TimePoint* deadline) {
        alarm.shard_ = slack_ > Duration() ? ownShard() : 0; // exact times need one order
        Shard& shard = shards_[alarm.shard_];
        Locked guard(shard.lock);
        if (shard.closed) [[unlikely]] {
            guard.unlock();
            alarm.ring(true);
            return;
        }

        if (deadline != nullptr) {
            shard.date(alarm, std::max(*deadline, shard.checkedUntil)); // or it would be missed
        } else {
            alarm.slot_ = static_cast<std::uint32_t>(shard.undated.size());
            shard.undated.push_back(&alarm);
            alarm.state_ = Alarm::State::Undated;
            if (std::exchange(shard.datingIsDue, true)) [[likely]] {
                return;
            }
        }
        const TimePoint tick = deadline != nullptr ? *deadline : driver_.now() + slack_;
        if (tick < shard.nextTick) {
            shard.nextTick = tick;
            guard.unlock();
            driver_.tickAt(tick);
        }
    }

    // Returns how many have rung.
    std::size_t ring(Shard& shard, std::size_t atMost, bool closing) noexcept {
        std::size_t rung = 0;
        for (Ptr<Alarm> alarm; rung < atMost && (alarm = takeDue(shard, closing)); ++rung) {
            alarm->ring(closing);
        }
        return rung;
    }

    // A flood of timeouts that fall due together takes seconds to ring. Meanwhile timers, and
    // timeouts of another length, are moved ahead of it as they fall due, the shortest first.
    [[gnu::cold]] void letOthersPass(Shard& shard) noexcept {
        const Locked guard(shard.lock);
        // While timers are in front, moving more of them there would starve the timeouts.
        if (shard.dated.empty() || shard.dated.begin()->second->delay_ <= Duration()) {
            return;
        }
        const Duration floodsDelay = shard.dated.begin()->second->delay_;
        const TimePoint now = driver_.now();
        auto next = shard.dated.lower_bound(std::exchange(shard.checkedUntil, now));
        while (next != shard.dated.end() && next->first <= now) {
            Alarm& alarm = *(next++)->second;
            if (const bool isTimer = alarm.delay_ <= Duration();
                isTimer || alarm.delay_ != floodsDelay) {
                shard.dated.erase(alarm.place_);
                shard.date(alarm, TimePoint::min() + (isTimer ? Duration() : alarm.delay_));
            }
        }
    }

    Ptr<Alarm> takeDue(Shard& shard, bool closing) {
        Locked guard(shard.lock);
        shard.closed |= closing;
        shard.datingIsDue = false;
        shard.nextTick = TimePoint::max();
        if (shard.undated.empty() && shard.dated.empty()) {
            return nullptr;
        }
        // Read under the lock, so that it is later than every arming seen here.
        const TimePoint now = driver_.now();
        for (Alarm* alarm : shard.undated) {
            shard.date(*alarm, saturatingAdd(now, alarm->delay_));
        }
        shard.undated.clear();
        const auto [deadline, alarm] = *shard.dated.begin();
        if (deadline > now && !closing) {
            shard.nextTick = deadline;
            guard.unlock();
            driver_.tickAt(deadline);
            return nullptr;
        }
        shard.dated.erase(shard.dated.begin());
        alarm->state_ = Alarm::State::Off;
        return Ptr(alarm);
    }

    Driver& driver_;
    const Duration slack_;
    std::array<Shard, shardCount> shards_;
};

} // namespace missive::detail
