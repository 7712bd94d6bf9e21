// AskTable: the asks and watches that await an answer on one connection. Its outbox guards it.
//
// An id is a slot and that slot's generation, so a late answer cannot reach a later ask.
#pragma once

#include <cstdint>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/typed/codecs.hpp>
#include <missive/detail/wire/send_queue.hpp>

namespace missive::detail {

struct PendingAsk {
    Ptr<Promise> promise;
    ReplyDecoder decodeReply = nullptr; // null for a watch
};

class AskTable {
public:
    // No ask ever gets this id.
    static constexpr std::uint64_t unusedId = 1;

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
        replies_ += ask.decodeReply != nullptr ? 1 : 0;
        slot.ask = std::move(ask);
        return slot.ask.promise->ticket = slot.id;
    }

    // Whether it has more than watches.
    bool awaitsReply() const noexcept { return replies_ > 0; }

    const Promise* find(std::uint64_t id) const noexcept {
        const std::uint64_t index = id % generation;
        return index < slots_.size() && slots_[index].id == id ? slots_[index].ask.promise.get()
                                                               : nullptr;
    }

    // Empty if there is none.
    [[gnu::noinline]] PendingAsk take(std::uint64_t id) {
        if (find(id) == nullptr) {
            return {};
        }
        free_.push_back(static_cast<std::uint32_t>(id % generation));
        replies_ -= slots_[id % generation].ask.decodeReply != nullptr ? 1 : 0;
        return std::move(slots_[id % generation].ask);
    }

    void failAll(Cause cause, const SendQueue& queue) const {
        for (const Slot& slot : slots_) {
            if (slot.ask.promise) {
                cause.mayHaveRun = !queue.isUnsent(slot.id);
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
    std::uint32_t replies_ = 0;
};

} // namespace missive::detail
