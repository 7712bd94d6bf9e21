// Dispatcher: all that endpoints, refs and futures ask of their env.
//
// It is abstract so that a file which only defines endpoints compiles none of the machinery.
// env_dispatcher.hpp implements it.
//
// Threads: any.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include <missive/api/error.hpp>
#include <missive/api/message.hpp>
#include <missive/api/time.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/counted.hpp>
#include <missive/detail/dispatch/suspension.hpp>

namespace missive::detail {

class Actor;
class Job;
class Promise;
class Target;

// Why something was not delivered or answered, without saying what or to whom.
struct Cause {
    Errc code;
    Retrying<std::string> text;
    bool mayHaveRun = false;

    static Cause envStopped() { return {Errc::EnvStopped, "the env has shut down"}; }
    static Cause inherited() {
        return {Errc::EnvStopped, "the env belongs to the process that forked this one"};
    }
    static Cause waiterStopped() {
        return {Errc::EndpointStopped, "the waiting endpoint has stopped"};
    }
};

struct Timeout {
    Duration length;
    const char* setting; // where it came from
};

enum class Stage : std::uint8_t {
    Running,
    Stopping, // only the env's own handlers may still start work
    Overdue,  // shutdownTimeout has passed: what is queued becomes dead letters
};

class Dispatcher : public Counted {
public:
    // In a child process an inherited env counts as stopped; see fork.hpp.
    bool isStopping() const noexcept { return stage != Stage::Running || isInherited(); }
    virtual void shutdown() = 0;
    virtual TimePoint now() const noexcept = 0;

    // An endpoint that is yet to be launched.
    virtual Ptr<Actor> makeActor() = 0;

    // Sending. The first returns false if the send has become a dead letter.
    bool admitSend(Target& target, const MessageType& type) {
        return !isStopping() || admitLateSend(target, type);
    }
    virtual void deadLetter(Target& target, const MessageType& type, const Cause& cause) = 0;

    // For a sender that is no handler. Throws Overloaded after sendTimeout without progress.
    virtual void waitForRoom(Target& target, const MessageType& type) = 0;

    // Starts the timeout, askTimeout if there is none. Returns false if the ask has failed already.
    virtual bool admitAsk(Promise& promise, const Timeout* timeout, bool willBlock) = 0;

    // Waiting. `suspend` returns false if the promise was given up instead.
    virtual void block(Promise& promise) = 0;
    virtual bool suspend(Promise& promise, const Suspension& suspension) = 0;
    virtual Ptr<Promise> delayUntil(Target& owner, TimePoint deadline) = 0;

    // For callbacks outside any endpoint.
    virtual void runOnWorker(Job& job) noexcept = 0;
    virtual void reportUncaught(const std::exception_ptr& error) noexcept = 0;

    // A promise's dealings with its env.
    virtual void bookOutcome(Promise& promise) noexcept = 0; // under its lock
    virtual void expire(Promise& promise, bool isCancelled) noexcept = 0;
    virtual void fail(Promise& promise, const Cause& cause) noexcept = 0;

    std::atomic<Stage> stage{Stage::Running};

    // Set before a shutdown in which, of the user's code, only destructors may run.
    std::atomic<bool> isKilled{false};

protected:
    virtual bool admitLateSend(Target& target, const MessageType& type) = 0;
};

} // namespace missive::detail
