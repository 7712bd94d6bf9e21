// Waiters: promises that wait for something on a channel, by that channel. Its outbox guards it.
//
// Those whose wait is over are taken out under the lock, and completed after it.
#pragma once

#include <concepts>
#include <cstdint>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/runtime/promise_set.hpp>

namespace missive::detail {

class Waiters {
public:
    using Key = std::uintptr_t;

    void add(Key key, Promise& promise) { sets_[key].add(promise); }

    Waiters take(Key key) noexcept {
        Waiters taken;
        taken.sets_.insert(sets_.extract(key));
        return taken;
    }

    template <std::predicate<Key> IsOver>
    Waiters takeIf(const IsOver& isOver) noexcept {
        Waiters taken;
        for (auto next = sets_.begin(); next != sets_.end();) {
            if (const auto each = next++; isOver(each->first)) {
                taken.sets_.insert(sets_.extract(each));
            }
        }
        return taken;
    }

    [[gnu::noinline]] void succeedAll() const noexcept {
        for (const auto& [key, set] : sets_) {
            set.succeedAll();
        }
    }

private:
    RetryingMap<Key, PromiseSet> sets_;
};

} // namespace missive::detail
