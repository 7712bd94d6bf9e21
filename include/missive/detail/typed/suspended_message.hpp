// SuspendedMessage: keeps a peer's message in that peer's budget while its handler is suspended.
//
// The message's credit is returned when the turn ends, even if the coroutine still has it. A small
// one is left out, since an endpoint has only one. Concurrent handlers have a lease of their own.
//
// Threads: it stands on the stack around a coroutine's start. The coroutine may end on any thread.
#pragma once

#include <cstdint>

#include <missive/api/call_context.hpp>

namespace missive::detail {

class SuspendedMessage {
public:
    explicit SuspendedMessage(const Envelope& message) noexcept {
        constexpr std::uint32_t smallestCounted = 4096;
        if (message.bytes >= smallestCounted && message.creditLine() != nullptr &&
            currentContext.lease == nullptr) [[unlikely]] {
            lease_ = make<Lease>(static_cast<Caller&>(*message.creditLine()), message.bytes);
            currentContext.lease = lease_.get();
        }
    }
    SuspendedMessage(const SuspendedMessage&) = delete;
    SuspendedMessage& operator=(const SuspendedMessage&) = delete;

    // Only now, or a handler that replies without waiting would find its message counted twice.
    ~SuspendedMessage() {
        if (lease_ && !lease_->isInherited()) [[unlikely]] {
            currentContext.lease = nullptr;
            lease_->caller->addRecord(lease_->bytes);
        }
    }

private:
    struct Lease final : Counted, Pooled {
        Lease(Caller& from, std::uint32_t size) noexcept : caller(&from), bytes(size) {}
        ~Lease() override { caller->removeRecord(bytes); }

        const Ptr<Caller> caller;
        const std::uint32_t bytes;
    };

    Ptr<Lease> lease_;
};

} // namespace missive::detail
