// ChannelIndex: a map from channel ids, which every frame is looked up in.
//
// Honest peers number their channels in a row, and those are found in one step. Ids chosen to
// collide only fall back on the tree.
#pragma once

#include <bit>
#include <cstddef>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/wire/frames.hpp>

namespace missive::detail {

// `Handle` is a pointer, or like one.
template <class T, class Handle = T*>
class ChannelIndex {
public:
    const RetryingMap<ChannelId, Handle>& all() const noexcept { return all_; }

    // Returns false if the id is in use.
    bool add(ChannelId id, Handle handle) {
        const bool isNew = all_.emplace(id, std::move(handle)).second;
        if (all_.size() > recent_.size()) {
            recent_.assign(std::bit_ceil(all_.size()), {});
        }
        return isNew;
    }

    bool remove(ChannelId id) noexcept {
        if (!recent_.empty()) {
            slotOf(id) = {};
        }
        return all_.erase(id) > 0;
    }

    T* find(ChannelId id) noexcept {
        if (recent_.empty()) {
            return nullptr;
        }
        auto& slot = slotOf(id);
        if (slot.second == nullptr || slot.first != id) [[unlikely]] {
            const auto found = all_.find(id);
            slot = {id, found != all_.end() ? &*found->second : nullptr};
        }
        return slot.second;
    }

private:
    std::pair<ChannelId, T*>& slotOf(ChannelId id) noexcept {
        return recent_[id & (recent_.size() - 1)];
    }

    RetryingMap<ChannelId, Handle> all_;
    RetryingVector<std::pair<ChannelId, T*>> recent_;
};

} // namespace missive::detail
