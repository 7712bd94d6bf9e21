// HoldQueue: the senders that wait for one destination, oldest first. Each goes on when there is
// room, or when all that it has sent is handled.
//
// They share one wait for room, one timer and one series of probes. Otherwise a crowd of senders
// would spend its time on those.
//
// Threads: any. Ownership: a member of its destination, which a pending wait keeps alive.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>
#include <utility>

#include <missive/detail/policies/prober.hpp>

namespace missive::detail {

class HoldQueue {
public:
    // One sender's wait. It succeeds at its expiry too, if it has one.
    class Entry final : public Promise {
    public:
        Entry(Target& owner, std::optional<TimePoint> end) noexcept
            : Promise(owner, Purpose::Room), expiry(end) {}

        const std::optional<TimePoint> expiry;

    private:
        friend HoldQueue;
        bool isQueued_ = true;
        Entry* older_ = nullptr;
        Entry* newer_ = nullptr;
    };

    explicit HoldQueue(Destination& destination) noexcept : destination_(destination) {}

    // The caller keeps the entry alive until it has removed it.
    void add(Entry& entry, SourceId sender) {
        Locked guard(lock_);
        listOf(entry).push(entry);
        ++size_;
        const bool needsRoomWait = !std::exchange(hasRoomWait_, true);
        const bool needsTimer = entry.expiry && !std::exchange(hasTimer_, true);
        guard.unlock();

        if (needsRoomWait) {
            awaitRoom(entry.target());
        }
        if (needsTimer) {
            expireAt(entry.target(), *entry.expiry);
        }
        if (!entry.isSettled()) {
            destination_.awaitHandled(entry, sender);
        }
    }

    void remove(Entry& entry) noexcept {
        const Locked guard(lock_);
        unlink(entry);
    }

    void keepProbing(Target& sender) { prober_.start(destination_, sender); }

private:
    using List = IntrusiveList<Entry, &Entry::newer_, &Entry::older_>;

    // So about 5,000 waits expire in a second at most, and more than that take turns. Waking each
    // of 100,000 senders every second would take half a core.
    static constexpr std::size_t expiriesPerTick = 256;
    static constexpr Duration tickInterval = std::chrono::milliseconds(50);

    void awaitRoom(Target& owner) {
        const auto room = make<Promise>(owner, Purpose::Operation);
        destination_.awaitRoom(*room);
        room->whenSettled([this, alive = Ptr(&destination_)](Promise& /*room*/) { onRoom(); });
    }

    void onRoom() noexcept {
        Locked guard(lock_);
        hasRoomWait_ = false;
        // Counted, because a sender that is let go may be back before the last one has gone.
        for (std::size_t left = size_; left > 0 && size_ > 0; --left) {
            letGo(*(lasting_.empty() ? expiring_ : lasting_).front(), guard);
        }
    }

    void expireAt(Target& owner, TimePoint time) {
        const Ptr<Promise> timer = owner.dispatcher().delayUntil(owner, time);
        timer->whenSettled([this, alive = Ptr(&destination_)](const Promise& due) { expire(due); });
    }

    [[gnu::cold]] void expire(const Promise& timer) {
        const TimePoint now = timer.target().dispatcher().now();
        const bool hasEnvEnded = timer.error().has_value();
        std::size_t expired = 0;
        Locked guard(lock_);
        for (; !expiring_.empty() &&
               (hasEnvEnded || (expiring_.front()->expiry <= now && expired < expiriesPerTick));
             ++expired) {
            letGo(*expiring_.front(), guard);
        }
        const Ptr<Entry> next(expiring_.front());
        hasTimer_ = next != nullptr;
        guard.unlock();
        if (next) {
            const TimePoint earliest = expired > 0 ? now + tickInterval : now;
            expireAt(next->target(), std::max(next->expiry.value_or(now), earliest));
        }
    }

    // Unlocks meanwhile.
    void letGo(Entry& entry, Locked& guard) noexcept {
        unlink(entry);
        entry.retain();
        guard.unlock();
        Ptr<Entry>::adopt(&entry)->succeed();
        guard.lock();
    }

    List& listOf(const Entry& entry) noexcept { return entry.expiry ? expiring_ : lasting_; }

    [[gnu::noinline]] void unlink(Entry& entry) noexcept {
        if (std::exchange(entry.isQueued_, false)) {
            listOf(entry).remove(entry);
            --size_;
        }
    }

    Destination& destination_;
    Prober prober_;

    SpinLock lock_; // guards the rest, and the private members of the entries
    bool hasRoomWait_ = false;
    bool hasTimer_ = false;
    std::size_t size_ = 0;
    List expiring_;
    List lasting_;
};

} // namespace missive::detail
