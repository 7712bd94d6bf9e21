// Restarter: when an endpoint that has failed is built anew.
#pragma once

#include <cstddef>
#include <optional>
#include <utility>

#include <missive/detail/base/backoff.hpp>
#include <missive/detail/dispatch/behaviour.hpp>

namespace missive::detail {

class Restarter {
public:
    Restarter(const Restart& policy, Rebuild rebuild)
        : build(std::move(rebuild)), policy_(policy),
          backoff_(policy.minBackoff, policy.maxBackoff) {}

    // How long to rest after a failure at `now`; nothing if the cap is reached.
    std::optional<Duration> nextBackoff(TimePoint now) {
        if (restarts_ == 0 || now - resumed_ >= policy_.resetAfter) {
            restarts_ = 0;
            backoff_.reset();
        }
        if (restarts_++ == policy_.maxRestarts) {
            return std::nullopt;
        }
        const Duration pause = backoff_.next();
        resumed_ = saturatingAdd(now, pause);
        return pause;
    }

    bool hasRestarted() const noexcept { return restarts_ > 0; }
    std::size_t maxRestarts() const noexcept { return policy_.maxRestarts; }

    Rebuild build;

private:
    Restart policy_;
    std::size_t restarts_ = 0;
    Backoff backoff_;
    TimePoint resumed_;
};

} // namespace missive::detail
