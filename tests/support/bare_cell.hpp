// A cell without an env: its jobs and its clock are stepped by hand.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include <missive/detail/dispatch/cell.hpp>
#include <missive/detail/policies/hold_queue.hpp>

namespace support::bare {

using namespace missive;
using namespace missive::detail;

struct ManualRunner final : Runner {
    void schedule(Job& job, When /*when*/) noexcept override { jobs.push(job); }
    void runAll() {
        while (Job* const job = jobs.pop()) {
            job->run(YieldFlag());
        }
    }
    JobQueue jobs;
};

struct ManualDispatcher final : Dispatcher {
    ManualDispatcher() : Dispatcher({.capacity = {8, 8000}, .maximum = {100, 100'000}}) {}

    TimePoint now() const noexcept override { return time; }
    Ptr<detail::Promise> delayUntil(Target& owner, TimePoint deadline) override {
        return timers.emplace(deadline, make<detail::Promise>(owner, Purpose::Delay))->second;
    }
    void fail(detail::Promise& promise, const Cause& cause) noexcept override {
        promise.failWith({cause.code, cause.text});
    }
    void expire(detail::Promise& /*promise*/, bool /*isCancelled*/) noexcept override {}
    void recordOutcome(detail::Promise& /*promise*/) noexcept override {}

    TimePoint time;
    std::multimap<TimePoint, Ptr<detail::Promise>> timers;
};

// Writes down all that happens to it, each entry followed by a space.
class BareCell final : public Cell {
public:
    explicit BareCell(ManualDispatcher& env) noexcept : Cell(env), env_(env) {}

    struct Object final : Behaviour {
        explicit Object(BareCell& owner) : cell(owner) {}
        void onStart() override {
            cell.log += "start ";
            cell.atStart();
        }
        void receive(const MessageType& /*type*/, Envelope& message) override {
            const std::unique_ptr<Message> owned(&static_cast<Message&>(message));
            cell.log += owned->text + " ";
            owned->action();
        }
        bool onError(const std::exception_ptr& error) override {
            cell.log += "error:" + textOf(error) + " ";
            return true;
        }
        void onStop() override { cell.log += "stop "; }
        BareCell& cell;
    };

    void start() { launch(std::make_unique<Object>(*this), true); }

    void send(
        std::string text, std::function<void()> action = [] {}, SourceId source = plainThreads,
        Envelope::Kind kind = Envelope::Kind::Send) {
        post(*new Message(std::move(text), std::move(action), source, kind));
    }

    // Runs what is due within that time. Returns what was written down meanwhile.
    std::string advance(Duration time = {}) {
        const TimePoint end = env_.time + time;
        for (manual.runAll(); !env_.timers.empty() && env_.timers.begin()->first <= end;
             manual.runAll()) {
            const auto timer = env_.timers.extract(env_.timers.begin());
            env_.time = timer.key();
            timer.mapped()->succeed();
        }
        env_.time = end;
        return std::exchange(log, {});
    }

    void postCallback(Callback& callback) noexcept override { notify(callback); }
    HoldQueue& holds() override { return holds_; }
    Runner& runner() const noexcept override { return manual; }
    Cause whyGone() const override { return {Errc::EndpointStopped, "gone"}; }
    Identity identity() const override { return {}; }
    Peer peer() const override { return {}; }
    void awaitStop(detail::Promise& /*promise*/, const std::string& /*watcher*/) override {}
    bool withdraw(detail::Promise& /*promise*/, bool /*recall*/) noexcept override { return false; }

    mutable ManualRunner manual;
    std::string log;
    std::function<void()> atStart = [] {};

private:
    struct Message final : Envelope {
        Message(std::string word, std::function<void()> step, SourceId from, Kind what)
            : Envelope(what, from), text(std::move(word)), action(std::move(step)) {
            bytes = 1;
        }
        void open(Behaviour* object) override { object->receive(messageType<int>, *this); }
        void refuse(Target& cell, const Cause& /*cause*/) noexcept override {
            static_cast<BareCell&>(cell).log += "refused:" + text + " ";
            delete this;
        }
        std::string text;
        std::function<void()> action;
    };

    void turnAway(Envelope& message, Mailbox::Outcome /*why*/) override {
        message.refuse(*this, whyGone());
    }
    void onUnhandled(const std::exception_ptr& /*error*/, const char* /*who*/) noexcept override {
        log += "unhandled ";
    }
    void onFailed(Cause /*cause*/) noexcept override { log += "failed "; }
    void onFinished() noexcept override { log += "finished "; }

    ManualDispatcher& env_;
    HoldQueue holds_{*this};
};

// A fixture, which ends the cell when the test does.
struct OneCell {
    OneCell() = default;
    OneCell(const OneCell&) = delete;
    OneCell& operator=(const OneCell&) = delete;
    ~OneCell() { finish(); }

    void finish() {
        cell.stop();
        cell.advance(std::chrono::hours(1));
    }

    Ptr<ManualDispatcher> env = make<ManualDispatcher>();
    Ptr<BareCell> owner = make<BareCell>(*env);
    BareCell& cell = *owner;
};

} // namespace support::bare
