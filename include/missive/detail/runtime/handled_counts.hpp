// HandledCounts: the messages that ended endpoints have handled, so that no metric ever falls.
//
// Threads: any.
#pragma once

#include <concepts>
#include <cstdint>
#include <mutex>
#include <string>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/generated_name.hpp>
#include <missive/detail/base/lingering_map.hpp>
#include <missive/detail/base/retrying_map.hpp>

namespace missive::detail {

class HandledCounts {
public:
    struct Counts {
        std::uint64_t total = 0;
        // The part of that for each name in use, and under the empty name for all the unnamed.
        RetryingMap<std::string, std::uint64_t> byName;
    };

    void begin(const std::string& name) {
        const std::lock_guard guard(mutex_);
        retrying([&] { named_.acquire(name); });
    }

    // In these two, `step` changes or reads which endpoints are alive. It runs under the lock, so
    // that none is ever counted both as living and as ended.

    template <std::invocable Step>
    void end(const std::string& name, std::uint64_t handled, const Step& step) {
        const std::lock_guard guard(mutex_);
        total_ += handled;
        if (name.empty() || name.starts_with(unnamedPrefix)) {
            unnamed_ += handled;
        } else {
            named_.release(name, [&](std::uint64_t& earlier) { earlier += handled; });
        }
        step();
    }

    template <std::invocable Step>
    Counts read(const Step& step) const {
        const std::lock_guard guard(mutex_);
        Counts counts{total_, {}};
        const auto add = [&](const std::string& name, std::uint64_t handled) {
            if (handled > 0) {
                counts.byName[name] = handled;
            }
        };
        add("", unnamed_);
        named_.forEachInUse(add);
        step();
        return counts;
    }

private:
    mutable std::mutex mutex_;
    std::uint64_t total_ = 0;
    std::uint64_t unnamed_ = 0;
    LingeringMap<std::string, std::uint64_t> named_;
};

} // namespace missive::detail
