// Shutdown: the steps by which an env ends. No thread waits for any of them.
//
// 1. Refuse new endpoints, and messages that do not come from the env's own handlers. A send that
//    races with this is either accepted, and then handled, or becomes a dead letter.
// 2. Drain: let every mailbox run dry, in a few rounds, since handlers send to each other.
// 3. Stop the endpoints, newest first. Each handles what it has accepted, and runs onStop.
// 4. Let the network write what was sent, and say goodbye.
// 5. Fail what is still pending, and stop the driver.
//
// At shutdownTimeout the network is cut, pending asks fail and queued messages become dead
// letters. The steps then go on, and wait only for handlers that are still running.
#pragma once

#include <cstdint>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/on_last_release.hpp>
#include <missive/detail/env/termination.hpp>
#include <missive/detail/net/network.hpp>
#include <missive/detail/pool/run_later.hpp>
#include <missive/detail/runtime/local_endpoint.hpp>

namespace missive::detail {

class Shutdown final : public Counted, public RetryingNew {
public:
    Shutdown(Network& network, Termination& termination)
        : runtime_(&network.runtime()), network_(&network), termination_(&termination) {}

    [[gnu::cold]] void begin() {
        armDeadline();
        network_->releaseSenders();
        const Action start = later(&Shutdown::drain);
        start();
    }

private:
    // Endpoints that keep each other busy for ever must not use up the whole timeout.
    static constexpr unsigned drainRounds = 16;

    [[gnu::cold]] Action later(void (Shutdown::*step)()) {
        return [self = Ptr(this), step] {
            runLater(*self->runtime_->driver, [self, step] { (*self.*step)(); });
        };
    }

    [[gnu::cold]] void armDeadline() {
        const auto timer =
            delayFor(*LocalEndpoint::named(*runtime_, {}), runtime_->config.shutdownTimeout);
        timer->whenSettled([self = Ptr(this)](const Promise& deadline) {
            if (!deadline.error()) {
                self->giveUp();
            }
        });
    }

    [[gnu::cold]] void drain() {
        const OnLastRelease
            barrier; // the last marker to be opened, or refused, takes the next step
        bool isQuiet = true;
        std::uint64_t accepted = 0;
        for (const Ptr<LocalEndpoint>& cell : runtime_->registry.all()) {
            const Mailbox::Status status = cell->status();
            accepted += status.accepted;
            if (!status.isIdle) {
                isQuiet = false;
                cell->interrupt();
                cell->notify(makeTask([barrier](Behaviour* /*object*/) {}));
            }
        }
        // One that was idle when we looked may have had mail since from one that is idle now.
        isQuiet &= std::exchange(accepted_, accepted) == accepted;
        const bool isDone = isQuiet || ++rounds_ == drainRounds;
        barrier.then(later(isDone ? &Shutdown::stopNewest : &Shutdown::drain));
    }

    [[gnu::cold]] void stopNewest() {
        if (const Ptr<LocalEndpoint> cell = runtime_->registry.newest()) {
            const auto end = make<Promise>(*cell, Purpose::Stop);
            cell->awaitStop(*end, {});
            end->whenSettled([next = later(&Shutdown::stopNewest)](Promise& /*end*/) { next(); });
            cell->stop();
        } else {
            network_->flush(later(&Shutdown::finish));
        }
    }

    [[gnu::cold]] void finish() {
        runtime_->alarms.close();
        runtime_->driver->stop();
        termination_->announce();
    }

    [[gnu::cold]] void giveUp() {
        runtime_->stage = Stage::Overdue;
        for (const Ptr<LocalEndpoint>& cell : runtime_->registry.all()) {
            if (!cell->status().isIdle) {
                runtime_->reporter.log(LogLevel::Warning,
                                       {cell->identity().uri(), " is still running after ",
                                        runtime_->config.shutdownTimeout,
                                        " (shutdownTimeout); waiting for it"});
                cell->interrupt();
            }
        }
        runtime_->reclaimRunners();
        network_->cut();
        runtime_->alarms.close();
    }

    const Ptr<Runtime> runtime_;
    const Ptr<Network> network_;
    const Ptr<Termination> termination_;
    unsigned rounds_ = 0;
    std::uint64_t accepted_ = 0;
};

} // namespace missive::detail
