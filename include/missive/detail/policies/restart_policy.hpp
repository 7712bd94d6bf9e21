// RestartPolicy: replaces the object of an endpoint whose code has thrown, after a pause.
//
// Threads: the cell's turn.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <missive/api/options.hpp>
#include <missive/detail/base/backoff.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/dispatch/cell.hpp>

namespace missive::detail {

class RestartPolicy final : public Policy {
public:
    using Build = Function<std::unique_ptr<Behaviour>(Actor&)>;

    RestartPolicy(Cell& cell, const Restart& options, Build build)
        : Policy(Rank::Restart), cell_(cell), options_(options), build_(std::move(build)),
          backoff_(options.minBackoff, options.maxBackoff) {}

    // A first onStart that throws is taken for a mistake that no restart would cure.
    bool onFault(bool isStarting) noexcept override {
        const bool mayRetryStart = restarts_ > 0 && !cell_.dispatcher().isStopping();
        isBroken_ = !cell_.isObjectOver() && !cell_.hasFailed() && (!isStarting || mayRetryStart);
        return isBroken_;
    }

    Envelope* beforeNext() noexcept override {
        if (std::exchange(isBroken_, false)) {
            cell_.pause();
            cell_.endObject();
            if (!cell_.dispatcher().isInherited()) {
                restartOrFail();
            }
        }
        return nullptr;
    }

    // A stop does not sit out the pause.
    void onInterrupt() noexcept override {
        if (pause_) {
            pause_->succeed();
        }
    }

private:
    [[gnu::cold]] void restartOrFail() noexcept {
        const TimePoint now = cell_.dispatcher().now();
        if (now - restartedAt_ >= options_.resetAfter) {
            restarts_ = 0;
            backoff_.reset();
        }
        if (restarts_++ == options_.maxRestarts) {
            cell_.resume();
            cell_.fail({Errc::EndpointStopped,
                        join({"it kept failing after maxRestarts (", options_.maxRestarts, ")"})});
            return;
        }
        const bool isStopping = !cell_.isOpen() || cell_.dispatcher().isStopping();
        restartedAt_ = saturatingAdd(now, isStopping ? Duration() : backoff_.next());
        pause_ = cell_.dispatcher().delayUntil(cell_, restartedAt_);
        pause_->whenSettled([this, cell = Ptr(&cell_)](Promise& /*over*/) {
            cell->notify(makeSignal([this] { restart(); }));
        });
    }

    [[gnu::cold]] void restart() noexcept {
        pause_ = nullptr;
        cell_.resume();
        cell_.dispatcher().isKilled ? cell_.fail(Cause::envStopped())
                                    : cell_.startObject([this] { return build_(cell_); });
    }

    Cell& cell_; // it owns this policy, and cannot finish while it is paused
    const Restart options_;
    const Build build_;
    Backoff backoff_;
    bool isBroken_ = false;
    std::size_t restarts_ = 0; // in a row
    TimePoint restartedAt_;
    Ptr<Promise> pause_;
};

} // namespace missive::detail
