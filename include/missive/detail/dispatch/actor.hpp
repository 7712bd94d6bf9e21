// Behaviour: the user's object, as a cell sees it. Actor: a cell, as the user's code sees it.
// Both are abstract, so that a file which only defines endpoints compiles no mailbox.
#pragma once

#include <exception>

#include <missive/api/message.hpp>
#include <missive/detail/dispatch/envelope.hpp>

namespace missive::detail {

class Callback;
struct NetworkEvent;

// Everything here runs the user's code, and may throw.
class Behaviour : public Pooled {
public:
    Behaviour() = default;
    Behaviour(const Behaviour&) = delete;
    Behaviour& operator=(const Behaviour&) = delete;
    virtual ~Behaviour() = default;

    virtual void onStart() = 0;
    virtual void receive(const MessageType& type, Envelope& message) = 0;
    virtual void onEvent(const NetworkEvent& /*event*/) {}
    virtual bool onError(const std::exception_ptr& error) = 0; // false if it has no such hook
    virtual void onStop() = 0;
};

class Actor : public Target {
public:
    // Any thread may call these.

    // Delivers a message, or refuses it. Throws Overloaded for a send past the mailbox's maximum.
    virtual void post(Envelope& message) = 0;
    // Delivers a callback whose promise has been settled.
    virtual void postCallback(Callback& callback) noexcept = 0;
    // Refuses further messages. Those accepted are handled, and then onStop runs.
    virtual void stop() noexcept = 0;
    virtual bool isOpen() const noexcept = 0;

    // These are for the endpoint's own code.

    // The endpoint owns a callback from the one call to the other.
    virtual void addCallback(Callback& callback) noexcept = 0;
    virtual void removeCallback(Callback& callback) noexcept = 0;
    // The user's code has thrown.
    virtual void fault(const std::exception_ptr& error) noexcept = 0;

protected:
    explicit Actor(Dispatcher& dispatcher) noexcept : Target(dispatcher, true) {}
};

} // namespace missive::detail
