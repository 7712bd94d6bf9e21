// LingeringMap: a map whose entries are counted by their users, and outlast the last one for a
// while. A key that comes back finds its old value, and keys that never do cost bounded memory.
//
// Threads: one at a time.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include <missive/detail/base/retrying_containers.hpp>

namespace missive::detail {

template <class Key, class Value>
class LingeringMap {
public:
    // An entry stays at least until this many others have lost their last user.
    static constexpr std::size_t lingering = 1024;

    // Adds a user. The value of a new key is value-initialized.
    Value& acquire(const Key& key) {
        const auto [found, isNew] = entries_.try_emplace(key);
        if (found->second.users++ == 0 && !isNew) {
            --unused_;
        }
        return found->second.value;
    }

    // Removes a user, after which `update` may change the value. If that leaves it as it would
    // be for a new key, there is nothing to remember. A key that is not in the map is ignored.
    template <std::invocable<Value&> Update>
    void release(const Key& key, const Update& update) noexcept {
        const auto found = entries_.find(key);
        if (found == entries_.end()) {
            return;
        }
        Entry& entry = found->second;
        update(entry.value);
        if (--entry.users > 0) {
            return;
        }
        if (entry.value == Value()) {
            entries_.erase(found);
            return;
        }
        entry.releasedAt = ++releases_;
        ++unused_;
        forgetOldest();
    }

    template <std::totally_ordered_with<Key> Lookup>
    const Value* find(const Lookup& key) const noexcept {
        const auto found = entries_.find(key);
        return found != entries_.end() ? &found->second.value : nullptr;
    }

    // Calls `visit(key, value)` for each entry that has a user, in the order of the keys.
    template <std::invocable<const Key&, const Value&> Visit>
    void forEachInUse(const Visit& visit) const {
        for (const auto& [key, entry] : entries_) {
            if (entry.users > 0) {
                visit(key, entry.value);
            }
        }
    }

private:
    struct Entry {
        Value value{};
        std::size_t users = 0;
        std::uint64_t releasedAt = 0;
    };

    // A sweep reads every entry, so it waits until it can erase a good part of them.
    void forgetOldest() noexcept {
        const std::size_t inUse = entries_.size() - unused_;
        if (unused_ >= 2 * lingering + inUse) {
            unused_ -= std::erase_if(entries_, [this](const auto& each) {
                return each.second.users == 0 && each.second.releasedAt + lingering <= releases_;
            });
        }
    }

    RetryingMap<Key, Entry> entries_;
    std::size_t unused_ = 0;
    std::uint64_t releases_ = 0;
};

} // namespace missive::detail
