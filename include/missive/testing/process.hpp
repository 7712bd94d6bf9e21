// Process: one life of one simulated env. It is the env's driver, and its I/O executor.
//
// Jobs run in any order, as on a pool with many threads. I/O functions run in the order posted.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include <asio/execution.hpp>
#include <asio/execution_context.hpp>

#include <missive/detail/base/function.hpp>
#include <missive/detail/env/platform.hpp>
#include <missive/testing/scheduler.hpp>

namespace missive::detail::sim {

class Process final : public Driver, public std::enable_shared_from_this<Process> {
public:
    Process(std::shared_ptr<Scheduler> scheduler, std::string machine, std::string title)
        : host(std::move(machine)), name(std::move(title)), scheduler_(std::move(scheduler)) {}

    Scheduler& scheduler() const noexcept { return *scheduler_; }

    Platform platform() {
        // Even the secret key follows from the seed, so that a run can be repeated.
        const std::uint64_t id = scheduler_->random.next() | 1U;
        return {shared_from_this(), Executor{shared_from_this()}, {}, id, {id, id}};
    }

    void postIo(Work work) {
        io_.push_back(std::move(work));
        post([this] {
            const Work oldest = std::move(io_.front());
            io_.pop_front();
            oldest();
        });
    }

    void pause() noexcept { lane_.isPaused = true; }
    void resume() { scheduler_->resume(lane()); }

    void schedule(Job& job, When /*when*/) noexcept override {
        if (isStopped_) {
            job.run(YieldFlag());
            return;
        }
        post([this, &job] {
            YieldFlag shouldYield;
            shouldYield = scheduler_->random.oneIn(2);
            job.run(shouldYield);
        });
    }

    TimePoint now() const noexcept override { return scheduler_->now(); }
    Duration timerSlack() const noexcept override { return {}; }
    std::shared_ptr<Runner> makeOwnRunner(const std::string& /*name*/) override { return nullptr; }
    bool isRunningHere() const noexcept override { return scheduler_->currentLane() == &lane_; }

    void start(Action tick) override { tick_ = std::move(tick); }

    void tickAt(TimePoint time) noexcept override {
        if (!isStopped_ && time < nextTick_.first) {
            scheduler_->cancelTimer(nextTick_);
            nextTick_ =
                scheduler_->at(time, Scheduler::Kind::Timer, [this] { post([this] { tick(); }); });
        }
    }

    void stop() noexcept override {
        isStopped_ = true;
        scheduler_->cancelTimer(nextTick_);
        tick_ = nullptr;
    }

    void join() override {
        while (lane_.unfinished > 0 && !scheduler_->isInTask() && scheduler_->step()) {
        }
    }

    // A sender that waits for room would only wait again, so it is told by an exception.
    void block(Promise& promise) override {
        promise.purpose() == Purpose::Room ? blockForEnd(promise)
                                           : static_cast<void>(scheduler_->await(promise));
    }
    void blockForEnd(Promise& promise) override {
        if (!scheduler_->await(promise)) {
            throw RpcError(promise.error().value());
        }
    }

    const std::string host;
    const std::string name;
    const Runtime* runtime = nullptr; // while its env exists
    bool hasStoppedReading = false;
    bool hasCrashed = false;

private:
    struct Executor {
        std::shared_ptr<Process> process;

        template <class F>
        void execute(F function) const {
            process->postIo([once = std::make_shared<F>(std::move(function))] { (*once)(); });
        }
        asio::execution_context& query(asio::execution::context_t /*property*/) const noexcept {
            return process->context_;
        }
        static constexpr asio::execution::blocking_t::never_t
        query(asio::execution::blocking_t /*property*/) noexcept {
            return asio::execution::blocking_t::never_t();
        }
        Executor require(asio::execution::blocking_t::never_t /*property*/) const { return *this; }
        bool operator==(const Executor&) const noexcept = default;
    };

    static constexpr Scheduler::EventId noTick{TimePoint::max(), 0};

    // A task holds its lane, and through it the process.
    std::shared_ptr<Lane> lane() { return {shared_from_this(), &lane_}; }
    void post(Work work) { scheduler_->post(lane(), std::move(work)); }

    void tick() {
        scheduler_->cancelTimer(std::exchange(nextTick_, noTick));
        if (const Work ring = tick_) {
            ring();
        }
    }

    std::shared_ptr<Scheduler> scheduler_;
    Lane lane_;
    std::deque<Work> io_;
    asio::execution_context context_;
    Work tick_;
    Scheduler::EventId nextTick_ = noTick;
    bool isStopped_ = false;
};

} // namespace missive::detail::sim
