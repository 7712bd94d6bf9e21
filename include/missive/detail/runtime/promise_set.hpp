// PromiseSet: promises that wait for one thing, oldest first.
//
// Threads: one at a time. Its owner guards it.
#pragma once

#include <cstdint>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/dispatch/promise.hpp>

namespace missive::detail {

class PromiseSet {
public:
    bool empty() const noexcept { return promises_.empty(); }

    [[gnu::noinline]] void add(Promise& promise) {
        promise.ticket = empty() ? 0 : promises_.rbegin()->first + 1;
        promises_.emplace_hint(promises_.end(), promise.ticket, &promise);
    }
    // The caller holds a reference, so none is destroyed under the owner's lock.
    void remove(const Promise& promise) noexcept {
        if (const auto found = promises_.find(promise.ticket);
            found != promises_.end() && found->second.get() == &promise) {
            promises_.erase(found);
        }
    }

    void succeedAll() const noexcept {
        for (const auto& [ticket, promise] : promises_) {
            promise->succeed();
        }
    }
    void failAll(const Cause& cause) const noexcept {
        for (const auto& [ticket, promise] : promises_) {
            promise->fail(cause);
        }
    }

private:
    RetryingMap<std::uint64_t, Ptr<Promise>> promises_;
};

} // namespace missive::detail
