// The books of a mailbox: its limits, and what a turn has consumed.
#pragma once

#include <cstdint>
#include <utility>

#include <missive/api/config.hpp>
#include <missive/detail/base/text.hpp>
#include <missive/detail/dispatch/envelope.hpp>

namespace missive::detail {

// What a sender waits at, and what nobody may overdraw.
inline Load capacityOf(const RpcEnvConfig& config) noexcept {
    return {config.mailboxCapacity, config.mailboxBytes};
}
inline Load hardLimitOf(const RpcEnvConfig& config) noexcept {
    return {config.maxBacklogMessages, config.maxBacklogBytes};
}

inline Cause overdrawn(const RpcEnvConfig& config) {
    return {Errc::Overloaded,
            join({"its backlog has reached maxBacklogMessages (", config.maxBacklogMessages,
                  ") or maxBacklogBytes (", config.maxBacklogBytes, ")"})};
}

// Adds up what a turn has consumed, so that senders are repaid once per run of messages.
class Receipt {
public:
    Receipt() = default;
    Receipt(const Receipt&) = delete;
    Receipt& operator=(const Receipt&) = delete;
    ~Receipt() = default;

    // Call this before the envelope is disposed of. Its source stays alive until the next call.
    void add(const Envelope& envelope) noexcept {
        if (!envelope.isMessage()) {
            return;
        }
        ++messages;
        if (envelope.source == nullptr) {
            local += {1, envelope.bytes};
            return;
        }
        if (envelope.source != source_) {
            repaySource();
            source_ = envelope.source;
        }
        remote_ += {1, envelope.bytes};
        sends_ += envelope.isSend ? 1 : 0;
    }

    // Call this last.
    [[gnu::always_inline]] void repaySource() noexcept {
        if (source_ != nullptr) {
            repay(*std::exchange(source_, nullptr));
        }
    }

    std::uint64_t messages = 0;
    Load local;

private:
    [[gnu::noinline]] void repay(Source& source) noexcept {
        source.settle(remote_, std::exchange(sends_, 0));
        source.release(static_cast<std::uint32_t>(std::exchange(remote_, {}).messages));
    }

    Source* source_ = nullptr;
    Load remote_;
    std::uint64_t sends_ = 0;
};

} // namespace missive::detail
