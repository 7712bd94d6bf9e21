// Scheduler: the simulation's clock, and the choice of what happens next.
//
// A task is a piece of a process's work; the seed picks among those that are ready. An event
// happens at a set time, outside any process, and runs no user code. When no task is ready, the
// clock jumps to the next event.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include <missive/detail/dispatch/context.hpp>
#include <missive/detail/dispatch/promise.hpp>
#include <missive/testing/seeds.hpp>
#include <missive/testing/thread_handoff.hpp>

namespace missive::detail::sim {

using Work = std::function<void()>;

// The tasks of one process.
struct Lane {
    bool isPaused = false;
    std::size_t unfinished = 0;
    std::vector<Work> setAside; // while it is paused
};

class Scheduler {
public:
    using EventId = std::pair<TimePoint, std::uint64_t>;
    enum class Kind : std::uint8_t { Timer, Traffic };

    Scheduler(std::uint64_t seed, Duration patience) : random(seed), patience_(patience) {}

    TimePoint now() const noexcept { return now_; }
    std::uint64_t tasksRun() const noexcept { return tasksRun_; }
    const Lane* currentLane() const noexcept { return current_ ? current_->lane.get() : nullptr; }
    bool isInTask() const noexcept { return current_ != nullptr; }
    bool isQuiet() const noexcept { return ready_.empty() && traffic_ == 0; }

    void post(std::shared_ptr<Lane> lane, Work work) {
        ++lane->unfinished;
        ready_.push_back({std::move(lane), std::move(work)});
    }

    void resume(const std::shared_ptr<Lane>& lane) {
        lane->isPaused = false;
        for (Work& work : std::exchange(lane->setAside, {})) {
            ready_.push_back({lane, std::move(work)});
        }
    }

    EventId at(TimePoint time, Kind kind, Work work) {
        traffic_ += kind == Kind::Traffic ? 1 : 0;
        return events_.emplace(EventId(time, ++serials_), Event{kind, std::move(work)})
            .first->first;
    }
    void cancelTimer(const EventId& id) noexcept { events_.erase(id); }

    // Returns false if there is nothing to do until after `limit`.
    bool step(TimePoint limit = never) {
        if (isInTask()) {
            throw RpcError(Errc::WouldDeadlock, "only the test may run the simulation, not a "
                                                "handler, callback or hook inside it");
        }
        const bool hasStepped = takeStep(limit);
        handoff_.passIfDue();
        return hasStepped;
    }

    void advanceTo(TimePoint time) {
        while (now_ <= time && step(time)) {
        }
        now_ = std::max(now_, time);
    }

    // Runs the simulation until the promise is settled. Returns false if patience ended the wait.
    bool await(Promise& promise) {
        bool wasPatient = true;
        const EventId deadline = at(saturatingAdd(now_, patience_), Kind::Timer, [&] {
            wasPatient = promise.isSettled();
            promise.giveUp({Errc::WouldDeadlock, join({"nothing in the simulation ended the wait "
                                                       "within ",
                                                       patience_, " (patience)"})});
        });
        if (isInTask()) {
            parkUntil(promise);
        }
        while (!promise.isSettled() && step()) {
        }
        cancelTimer(deadline);
        return wasPatient;
    }

    // What is queued may hold the last handles on processes, which hold this scheduler.
    void clear() noexcept {
        const auto events = std::exchange(events_, {});
        const auto tasks = std::exchange(ready_, {});
    }

    Random random;

private:
    struct Task {
        std::shared_ptr<Lane> lane;
        Work work;
    };
    struct Event {
        Kind kind;
        Work work;
    };

    static constexpr TimePoint never = TimePoint::max();
    // Work takes time, or endpoints that keep each other busy would stop the clock.
    static constexpr Duration taskLength = std::chrono::microseconds(1);

    bool takeStep(TimePoint limit) {
        const TimePoint horizon = ready_.empty() ? std::max(limit, now_) : now_;
        if (!events_.empty() && events_.begin()->first.first <= horizon) {
            const auto event = events_.extract(events_.begin());
            now_ = std::max(now_, event.key().first);
            traffic_ -= event.mapped().kind == Kind::Traffic ? 1 : 0;
            event.mapped().work();
            return true;
        }
        if (ready_.empty()) {
            return false;
        }
        std::swap(ready_[random.below(ready_.size())], ready_.back());
        Task task = std::move(ready_.back());
        ready_.pop_back();
        run(task);
        return true;
    }

    void run(Task& task) {
        if (task.lane->isPaused) {
            task.lane->setAside.push_back(std::move(task.work));
            return;
        }
        ++tasksRun_;
        now_ += taskLength;
        const Scoped<const Task*> running(current_, &task);
        std::exchange(task.work, {})();
        --task.lane->unfinished;
    }

    void parkUntil(Promise& promise) {
        promise.whenSettled([this, lane = current_->lane,
                             thread = std::this_thread::get_id()](Promise& /*settled*/) {
            post(lane, [this, thread] { handoff_.resume(thread); });
        });
        const Scoped<const Task*> parked(current_, nullptr);
        handoff_.park();
    }

    Duration patience_;
    TimePoint now_;
    std::vector<Task> ready_;
    const Task* current_ = nullptr;
    std::uint64_t tasksRun_ = 0;
    std::map<EventId, Event> events_;
    std::uint64_t serials_ = 0;
    std::size_t traffic_ = 0; // how many of the events are
    ThreadHandoff handoff_{[this] { takeStep(never); }};
};

} // namespace missive::detail::sim
