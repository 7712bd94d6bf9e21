// Restarter: when an endpoint that has failed is built anew.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include <missive/dispatch/behaviour.hpp>

namespace missive::detail {

class Restarter {
public:
    Restarter(const Restart& policy, Rebuild rebuild)
        : build(std::move(rebuild)), policy_(policy) {}

    // How long to rest after a failure at `now`; nothing if the cap is reached.
    std::optional<Duration> nextBackoff(TimePoint now) {
        if (restarts_ == 0 || now - resumed_ >= policy_.resetAfter) {
            restarts_ = 0;
            backoff_ = policy_.minBackoff;
        } else {
            backoff_ = 2 * std::min(backoff_, Duration::max() / 2);
        }
        if (restarts_++ == policy_.maxRestarts) {
            return std::nullopt;
        }
        backoff_ = std::min<Duration>(backoff_, policy_.maxBackoff);
        resumed_ = saturatingAdd(now, backoff_);
        return backoff_;
    }

    bool hasRestarted() const noexcept { return restarts_ > 0; }
    std::size_t maxRestarts() const noexcept { return policy_.maxRestarts; }

    Rebuild build;

private:
    Restart policy_;
    std::size_t restarts_ = 0;
    Duration backoff_{};
    TimePoint resumed_;
};

} // namespace missive::detail
