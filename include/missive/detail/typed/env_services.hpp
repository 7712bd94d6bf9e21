// EnvServices: all that endpoints, refs and futures ask of their env.
//
// It is abstract, so that a file which only defines endpoints compiles none of the engine.
// runtime/env_dispatcher.hpp implements it.
//
// Threads: any.
#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <string>

#include <missive/detail/base/suspension.hpp>
#include <missive/detail/dispatch/promise.hpp>
#include <missive/detail/typed/setup.hpp>

namespace missive::detail {

class Job;

struct Timeout {
    Duration length;
    const char* setting; // where it came from
};

class EnvServices : public Dispatcher {
public:
    using Dispatcher::Dispatcher;

    virtual void shutdown() = 0;

    // An object needs its actor in order to be built, hence two steps. The second throws NameTaken,
    // InvalidConfig or EnvStopped.
    virtual Ptr<Actor> makeActor() = 0;
    virtual void launch(Actor& actor, std::unique_ptr<Behaviour> object, Setup&& setup) = 0;

    // A ref to a stopped endpoint leads to whichever has its name now. So do these.
    virtual void stop(Actor& actor) noexcept = 0;
    virtual bool isFull(Target& target) = 0;
    virtual Ptr<Promise> watch(Target& target, const std::string& watcher) = 0;

    // Sending. The first returns false if the send has become a dead envelope.
    bool admitSend(Target& target, const MessageType& type) {
        return !isStopping() || admitLateSend(target, type);
    }
    virtual void deadLetter(Target& target, const MessageType& type, const Cause& cause) = 0;

    // For a sender that is no handler. Throws Overloaded after sendTimeout without progress.
    virtual void waitForRoom(Target& target, const MessageType& type) = 0;
    // For a handler, which never waits: its source is held back afterwards instead.
    void noteIfFull(Target& target) {
        const Context& context = currentContext;
        if (target.seemsFull() && context.actor != nullptr && context.lastOverfull != &target)
            [[unlikely]] {
            noteOverfull(target);
        }
    }

    // Starts the timeout, askTimeout if there is none. Returns false if the ask has failed already.
    virtual bool admitAsk(Promise& promise, const Timeout* timeout, bool willBlock) = 0;

    // Waiting. `suspend` returns false if the promise was given up instead.
    virtual void block(Promise& promise) = 0;
    virtual bool suspend(Promise& promise, const Suspension& suspension) = 0;

    // A handler waits until another library's awaitable settles `release`. An endpoint that is
    // ending waits no more: the first then gives the promise up, and returns false.
    virtual bool admitWait(Actor& actor, Promise& release) noexcept = 0;
    virtual void awaitForeign(Promise& release, const Suspension& suspension) noexcept = 0;

    // For callbacks outside any endpoint.
    virtual void runOnWorker(Job& job) noexcept = 0;
    virtual void reportUncaught(const std::exception_ptr& error) noexcept = 0;

protected:
    virtual bool admitLateSend(Target& target, const MessageType& type) = 0;
    virtual void noteOverfull(Target& target) = 0;
};

inline EnvServices& envOf(const Target& target) noexcept {
    return static_cast<EnvServices&>(target.dispatcher());
}

class RemoteTarget : public Target {
public:
    // Encodes the message and queues it. Throws for a send that is refused outright; an ask fails.
    virtual void transmit(const MessageType& type, std::size_t hint, const void* message,
                          Ptr<Promise> ask) = 0;

protected:
    explicit RemoteTarget(Dispatcher& dispatcher) noexcept : Target(dispatcher, false) {}
};

} // namespace missive::detail
