// AskTable: the asks and watches that await an answer on one connection. Its outbox guards it.
//
// An id is a slot and that slot's generation, so a late answer cannot reach a later ask.
#pragma once

#include <cstdint>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/typed/codecs.hpp>
#include <missive/detail/wire/channel.hpp>

namespace missive::detail {

struct PendingAsk {
    Ptr<Promise> promise;
    ReplyDecoder decodeReply = nullptr; // null for a watch
    Channel* unsentIn = nullptr;
    RetryingList<Parcel>::iterator parcel{};
};

class AskTable {
public:
    // Also makes the id the promise's ticket. It is never 0.
    std::uint64_t add(PendingAsk ask) {
        if (free_.empty()) {
            free_.push_back(static_cast<std::uint32_t>(slots_.size()));
            slots_.push_back({slots_.size(), {}});
        }
        Slot& slot = slots_[free_.back()];
        free_.pop_back();
        do {
            slot.id += generation;
        } while (slot.id < generation);
        slot.ask = std::move(ask);
        return slot.ask.promise->ticket = slot.id;
    }

    PendingAsk* find(std::uint64_t id) noexcept {
        const std::uint64_t index = id % generation;
        const bool isLive =
            index < slots_.size() && slots_[index].id == id && slots_[index].ask.promise;
        return isLive ? &slots_[index].ask : nullptr;
    }

    // Empty if there is none.
    PendingAsk take(std::uint64_t id) {
        PendingAsk* const ask = find(id);
        if (ask == nullptr) {
            return {};
        }
        free_.push_back(static_cast<std::uint32_t>(id % generation));
        return std::move(*ask);
    }

    void failAll(Cause cause) const {
        for (const Slot& slot : slots_) {
            if (slot.ask.promise) {
                cause.mayHaveRun = slot.ask.unsentIn == nullptr;
                slot.ask.promise->fail(cause);
            }
        }
    }

private:
    static constexpr std::uint64_t generation = std::uint64_t{1} << 32U;

    struct Slot {
        std::uint64_t id;
        PendingAsk ask;
    };

    RetryingVector<Slot> slots_;
    RetryingVector<std::uint32_t> free_;
};

} // namespace missive::detail
