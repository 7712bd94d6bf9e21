// WireIdTable: what a channel knows of each type of message that it has carried, by wire id.
//
// Every message is looked up in one on each side. A wire id is a hash already, so this is a hash
// table with linear probing. Only the program's own types are added, so no peer can crowd it.
//
// Threads: one at a time.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <missive/detail/base/retrying_containers.hpp>

namespace missive::detail {

template <class T>
class WireIdTable {
public:
    std::size_t size() const noexcept { return size_; }

    [[gnu::cold]] RetryingVector<const T*> values() const {
        RetryingVector<const T*> all;
        for (const Slot& slot : slots_) {
            if (slot.value != nullptr) {
                all.push_back(slot.value);
            }
        }
        return all;
    }

    // Null if there is none.
    [[gnu::always_inline]] const T* find(std::uint64_t wireId) const noexcept {
        return size_ > 0 ? slots_[indexFor(wireId)].value : nullptr;
    }

    // The id must be new.
    [[gnu::noinline]] void add(std::uint64_t wireId, const T& value) {
        if (2 * ++size_ > slots_.size()) {
            RetryingVector<Slot> old(std::max<std::size_t>(2, 2 * slots_.size()));
            old.swap(slots_);
            for (const Slot& slot : old) {
                if (slot.value != nullptr) {
                    slots_[indexFor(slot.wireId)] = slot;
                }
            }
        }
        slots_[indexFor(wireId)] = {wireId, &value};
    }

private:
    struct Slot {
        std::uint64_t wireId = 0;
        const T* value = nullptr; // null if it is free
    };

    // Its own slot, or the free one that it would get.
    [[gnu::always_inline]] std::size_t indexFor(std::uint64_t wireId) const noexcept {
        for (auto index = static_cast<std::size_t>(wireId);; ++index) {
            index &= slots_.size() - 1;
            const Slot& slot = slots_[index];
            if (slot.wireId == wireId || slot.value == nullptr) {
                return index;
            }
        }
    }

    RetryingVector<Slot> slots_; // a power of two, and at least half are free
    std::size_t size_ = 0;
};

} // namespace missive::detail
