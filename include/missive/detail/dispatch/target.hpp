// Destination: anything that fills up with messages. Target: a destination that a ref can point to.
//
// Threads: any.
#pragma once

#include <cstdint>
#include <string>

#include <missive/detail/base/identity.hpp>
#include <missive/detail/dispatch/context.hpp>
#include <missive/detail/dispatch/dispatcher.hpp>

namespace missive::detail {

class HoldQueue; // see policies/hold_queue.hpp
struct Probe;    // see policies/prober.hpp

// A waiting sender goes on when the fill has fallen to this, so that it can work in long runs.
inline constexpr double roomyFill = 7.0 / 8;

class Destination : public Counted {
public:
    // Its load as a fraction of its capacity. At 1 it is full.
    virtual double fill() = 0;
    // Grows as long as it gets through its messages.
    virtual std::uint64_t progress() = 0;

    // Senders wait in this queue, which alone calls awaitRoom() and awaitHandled().
    virtual HoldQueue& holds() = 0;
    // Settles the promise at `roomyFill`. There is one such wait at a time.
    virtual void awaitRoom(Promise& promise) = 0;
    // Settles the promise once all that `sender` has sent so far is handled, if it can tell.
    virtual void awaitHandled(Promise& /*promise*/, SourceId /*sender*/) {}

    virtual void probe(const Probe& /*probe*/) {}
};

class Target : public Destination {
public:
    ~Target() override { dispatcher_.releaseIn(shard_); }

    std::uint8_t shard() const noexcept { return shard_; }
    bool isLocal() const noexcept { return isLocal_; }
    Dispatcher& dispatcher() const noexcept { return dispatcher_; }
    virtual Identity identity() const = 0;
    virtual Peer peer() const = 0;

    // The source of the messages that it sends.
    virtual SourceId asSource() const { return sourceOf(this); }

    // What the last delivery found. It spares most senders the lock that fill() takes.
    bool seemsFull() const noexcept { return seemsFull_; }

    // Fails the promise when the endpoint has ended, after its last message to `watcher`.
    virtual void awaitStop(Promise& promise, const std::string& watcher) = 0;

    // Forgets a promise that is being given up. With `recall`, its message is discarded if that
    // has not left yet. Returns whether the message may be, or have been, handled.
    virtual bool withdraw(Promise& promise, bool recall) noexcept = 0;

protected:
    Target(Dispatcher& dispatcher, bool isLocal) noexcept
        : isLocal_(isLocal), seemsFull_(!isLocal), dispatcher_(dispatcher) {
        dispatcher.retainIn(shard_);
    }

    void noteFull(bool full) noexcept {
        // Writing only a change keeps the cache line shared between senders.
        if (full != seemsFull_) [[unlikely]] {
            seemsFull_ = full;
        }
    }

private:
    bool isLocal_ : 1;
    std::uint8_t shard_ : 7 = ownShard();
    Relaxed<bool> seemsFull_;
    Dispatcher& dispatcher_; // which it keeps alive
};

} // namespace missive::detail
