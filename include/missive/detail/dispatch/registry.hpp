// Registry: the living endpoints of an env by age, and how many messages the others have handled.
//
// Threads: any. A cell stays in the shard of the thread that made it, so cores that spawn and stop
// endpoints share only the counter that orders them.
// Ownership: it keeps each endpoint alive from add() to remove().
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <limits>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

// A Resident is a Cell.
template <class Resident>
class Registry {
public:
    // Throws EnvStopped.
    void add(Resident& resident) {
        Shard& shard = shards_[resident.shard()];
        const Locked guard(shard.lock);
        if (isClosed_) {
            throw RpcError(Errc::EnvStopped, "cannot set up an endpoint: the env has shut down");
        }
        resident.serial = ++serials_;
        shard.cells.push(resident);
        resident.retain();
    }

    // Returns the registry's reference.
    Ptr<Resident> remove(Resident& resident, std::uint64_t handled) noexcept {
        Shard& shard = shards_[resident.shard()];
        const Locked guard(shard.lock);
        shard.cells.remove(resident);
        shard.handled += handled;
        return Ptr<Resident>::adopt(&resident);
    }

    // Through a shard's lock, an add() either sees this or is seen by the caller's next census.
    void close() noexcept { isClosed_ = true; }
    bool isClosed() const noexcept { return isClosed_; }

    struct Census {
        RetryingVector<Ptr<Resident>> living; // newest first
        std::uint64_t handledByEnded = 0;
    };
    [[gnu::cold]] Census census(std::size_t most = std::numeric_limits<std::size_t>::max()) {
        Census found;
        std::array<Cell*, shardCount> next{};
        for (std::size_t index = 0; index < shardCount; ++index) {
            shards_[index].lock.lock();
            next[index] = shards_[index].cells.back();
            found.handledByEnded += shards_[index].handled;
        }
        while (found.living.size() < most) {
            Cell*& newest = *std::max_element(next.begin(), next.end(), isOlder);
            if (newest == nullptr) {
                break;
            }
            found.living.emplace_back(static_cast<Resident*>(std::exchange(newest, newest->older)));
        }
        for (Shard& shard : shards_) {
            shard.lock.unlock();
        }
        return found;
    }

private:
    struct alignas(64) Shard {
        SpinLock lock; // guards the rest
        IntrusiveList<Cell, &Cell::newer, &Cell::older> cells;
        std::uint64_t handled = 0;
    };

    static bool isOlder(const Cell* one, const Cell* other) noexcept {
        return other != nullptr && (one == nullptr || one->serial < other->serial);
    }

    std::array<Shard, shardCount> shards_;
    std::atomic<std::uint64_t> serials_{0};
    Relaxed<bool> isClosed_;
};

} // namespace missive::detail
