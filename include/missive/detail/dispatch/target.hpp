// Target: what a ref points to, be it a mailbox here or an endpoint elsewhere.
//
// Threads: any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <missive/api/peer.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/generated_name.hpp>
#include <missive/detail/base/spin_lock.hpp>
#include <missive/detail/dispatch/dispatcher.hpp>

namespace missive::detail {

class Runtime;

// Where an endpoint lives, as a ref carries it.
struct Identity {
    Peer owner;
    std::string name;
    bool isDialable = true; // false once a loopback address has left its host

    bool hasUsableAddress() const noexcept { return owner.address && isDialable; }
    std::string uri() const {
        return retrying([this] { return RpcEndpointAddress{owner.address, name}.toUrl(); });
    }
};

// Passed from each waiting endpoint to the one that it waits for. If it comes back to the paused
// endpoint that sent it, they all wait in a circle, and that one must carry on.
struct Probe {
    static constexpr std::uint32_t longestCircle = 1U << 16U;

    std::uint64_t env;
    std::uint64_t endpoint;
    std::uint32_t hopsLeft = longestCircle;
};

class Target : public Counted {
public:
    bool isLocal() const noexcept { return isLocal_; }
    Dispatcher& dispatcher() const noexcept { return *dispatcher_; }
    inline Runtime& runtime() const noexcept; // the same, for those that include runtime.hpp

    virtual Identity identity() const = 0;
    virtual Peer peer() const = 0;

    // `seemsFull` is what the last delivery found, and spares most senders the real question.
    bool isFull() { return seemsFull_ && !dispatcher_->isInherited() && !hasRoom(); }
    bool seemsFull() const noexcept { return seemsFull_; }
    virtual bool hasRoom() = 0;

    // Grows as long as the endpoint gets through its messages.
    virtual std::uint64_t progress() = 0;

    virtual void awaitRoom(Promise& promise) = 0;

    // Fails the promise when the endpoint is gone, after its last message to `watcher`.
    virtual void awaitStop(Promise& promise, const std::string& watcher) = 0;

    // Lets go of a promise that is being given up, and discards its message if that is unsent and
    // `recall` is set. Returns whether the message may be, or have been, handled.
    virtual bool withdraw(Promise& promise, bool recall) noexcept = 0;

    // Returns the next target to show the probe to, if that is for the caller to do.
    virtual Ptr<Target> inspect(Probe& probe) = 0;

    void chase(Probe probe) {
        for (Ptr<Target> next(this); next && probe.hopsLeft > 0;) {
            --probe.hopsLeft;
            next = next->inspect(probe);
        }
    }

protected:
    Target(Dispatcher& dispatcher, bool isLocal) noexcept
        : isLocal_(isLocal), seemsFull_(!isLocal), dispatcher_(&dispatcher) {}

    void noteFull(bool full) noexcept {
        // Writing only a change keeps the cache line shared between senders.
        if (full != seemsFull_) [[unlikely]] {
            seemsFull_ = full;
        }
    }

private:
    bool isLocal_;
    Relaxed<bool> seemsFull_;
    Ptr<Dispatcher> dispatcher_;
};

class RemoteTarget : public Target {
public:
    // Encodes the message and queues it. Throws for a send that is refused outright; an ask fails.
    virtual void transmit(const MessageType& type, std::size_t hint, const void* message,
                          Ptr<Promise> ask) = 0;

protected:
    explicit RemoteTarget(Dispatcher& dispatcher) noexcept : Target(dispatcher, false) {}
};

} // namespace missive::detail
