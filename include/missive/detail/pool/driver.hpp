// Driver: the runner of a whole env, which also keeps its time and decides how a thread waits.
// It is a ThreadPool, the user's EventLoop, or a simulated Process.
//
// Threads: any. Ownership: the env's runtime owns it, and it owns the env's threads.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include <missive/api/time.hpp>
#include <missive/detail/base/function.hpp>
#include <missive/detail/base/thread_group.hpp>
#include <missive/detail/dispatch/runner.hpp>
#include <missive/detail/pool/own_thread.hpp>

namespace missive::detail {

class Promise;

class Driver : public Runner {
public:
    virtual TimePoint now() const noexcept { return std::chrono::steady_clock::now(); }

    // `tick` is called at or after the earliest time given to tickAt() since it was last called.
    virtual void start(Action tick) = 0;
    virtual void tickAt(TimePoint time) noexcept = 0;

    // How late a long timeout may ring. With zero, every alarm rings at its exact time.
    virtual Duration timerSlack() const noexcept { return std::chrono::milliseconds(10); }

    // The runner of an isolated endpoint, or null if this driver runs those too. Throws
    // std::system_error.
    [[gnu::cold]] virtual std::shared_ptr<Runner> makeOwnRunner(const std::string& name) {
        auto runner = std::make_shared<OwnThread>();
        startThread(name, runner->threadBody());
        return runner;
    }

    // Whether the caller is on a thread that runs this driver's jobs.
    virtual bool isRunningHere() const noexcept = 0;

    // False where waiting would stop the very loop that must end the wait.
    virtual bool mayBlock() const noexcept { return true; }

    // Returns once the promise is settled.
    virtual void block(Promise& promise) = 0;

    // Like block(), for the end of the env, which a loop that has stopped must still be brought to.
    virtual void blockForEnd(Promise& promise) { block(promise); }

    // Whether that end cannot come while the calling thread waits for it.
    virtual bool needsThisThread() const noexcept {
        return isRunningHere() || threads.hasThisThread();
    }

    virtual bool hasThreads() const noexcept { return false; }

    // Adds a thread to `threads`. Whoever calls this, the thread gets the priority, affinity and so
    // on of the one that made the env. Throws std::system_error.
    [[gnu::cold]] virtual void startThread(const std::string& name, const Action& body) {
        threads.start(name, body, &creator_);
    }

    // After stop(): waits for the env's threads. Never called on one of them.
    virtual void join() { threads.join(); }

    ThreadGroup threads;

private:
    ThreadState creator_;
};

} // namespace missive::detail
