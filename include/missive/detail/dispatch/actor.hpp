// Actor: an endpoint of this process, as refs and its own code see it. Cell implements it.
#pragma once

#include <exception>
#include <memory>

#include <missive/detail/dispatch/behaviour.hpp>
#include <missive/detail/dispatch/suspension.hpp>
#include <missive/detail/dispatch/target.hpp>

namespace missive::detail {

class Callback;

class Actor : public Target {
public:
    // Any thread may call these.

    // Registers and starts the endpoint. Throws NameTaken or EnvStopped.
    virtual void launch(std::unique_ptr<Behaviour> behaviour, Setup setup) = 0;

    // Delivers a message, or refuses it. Throws Overloaded for a send past the hard limit.
    // `isStream` says that the sender is in a loop, so more is about to follow.
    virtual void post(Envelope& letter, bool isStream) = 0;

    // The callback's promise has been settled.
    virtual void callBack(Callback& callback) noexcept = 0;

    virtual void stop() noexcept = 0;
    virtual void stopBearer() noexcept = 0; // whichever endpoint a ref to this one now reaches
    virtual bool isOpen() const noexcept = 0;

    // These are for the endpoint's own turn.

    Behaviour& behaviour() const noexcept { return *behaviour_; }
    virtual bool holdsMailboxToAwait() const noexcept = 0;

    // An endpoint that is ending waits no more: this then gives the promise up, and returns false.
    virtual bool admitWait(Promise& promise) noexcept = 0;

    // A handler waits until another library's awaitable settles `release`.
    virtual void awaitForeign(Promise& release, const Suspension& suspension) noexcept = 0;

    // A handler has thrown.
    virtual void fault(const std::exception_ptr& error) noexcept = 0;

    // A handler has sent to a full target: pause afterwards.
    virtual void noteOverdraft(Target& target) = 0;

    // A callback is pending from the one to the other. `expect` takes it over.
    virtual void expect(Callback& callback) noexcept = 0;
    virtual void forget(Callback& callback) noexcept = 0;

protected:
    explicit Actor(Dispatcher& dispatcher) noexcept : Target(dispatcher, true) {}

    std::unique_ptr<Behaviour> behaviour_;
};

} // namespace missive::detail
