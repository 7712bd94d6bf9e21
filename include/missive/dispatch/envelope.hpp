// Envelope: one entry of a mailbox. A message, a callback that is due, or an event.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include <missive/core/counted.hpp>
#include <missive/core/pooled.hpp>
#include <missive/dispatch/target.hpp>

namespace missive::detail {

// An amount of mail.
struct Load {
    std::uint64_t messages = 0;
    std::uint64_t bytes = 0;

    bool reaches(const Load& limit) const noexcept {
        return messages >= limit.messages || bytes >= limit.bytes;
    }
    Load operator+(const Load& other) const noexcept {
        return {messages + other.messages, bytes + other.bytes};
    }
    Load operator-(const Load& other) const noexcept {
        return {messages - other.messages, bytes - other.bytes};
    }
    void operator+=(const Load& other) noexcept { *this = *this + other; }
    void operator-=(const Load& other) noexcept { *this = *this - other; }

    // What a sender waits at, and what nobody may overdraw.
    static Load capacity(const RpcEnvConfig& config) noexcept {
        return {config.mailboxCapacity, config.mailboxBytes};
    }
    static Load hardLimit(const RpcEnvConfig& config) noexcept {
        return {config.maxBacklogMessages, config.maxBacklogBytes};
    }
};

inline Cause overdrawn(const RpcEnvConfig& config) {
    return {Errc::Overloaded,
            join({"its backlog has reached maxBacklogMessages (", config.maxBacklogMessages,
                  ") or maxBacklogBytes (", config.maxBacklogBytes, ")"})};
}

// A peer's line to one endpoint. Its messages are bounded by credit, not by the mailbox.
class Source : public Counted {
public:
    // These messages are done with; `sends` of them were no asks.
    virtual void settle(Load load, std::uint64_t sends) noexcept = 0;

    // True while the peer is not reading its replies.
    bool isStalled() const noexcept { return stalled_; }

    // Calls `resume` once that has passed. Returns false instead if it already has.
    virtual bool whenFlowing(std::function<void()> resume) = 0;

protected:
    explicit Source(const Relaxed<bool>& stalled) noexcept : stalled_(stalled) {}

private:
    const Relaxed<bool>& stalled_;
};

// Opening or refusing an envelope also disposes of it, even if opening throws.
class Envelope : public Pooled {
public:
    Envelope() = default;
    Envelope(const Envelope&) = delete;
    Envelope& operator=(const Envelope&) = delete;
    virtual ~Envelope() = default;

    virtual void open(Cell& cell) = 0;
    virtual void refuse(Target& /*target*/, const Cause& /*cause*/) noexcept { delete this; }

    virtual std::string_view name() const noexcept { return {}; }

    bool isMessage() const noexcept { return bytes != 0; }

    Envelope* next = nullptr;
    Source* source = nullptr; // carries one reference, which a Receipt gives back
    std::uint32_t bytes = 0;
    std::uint16_t hint = 0; // see findRow()
    bool isSend = false;
    bool isBundle = false;
};

// Several messages from one source that are still encoded. Taking them out one by one in the
// endpoint's turn lets each reuse the memory of the last, and they share one push.
class Bundle : public Envelope {
public:
    Bundle() noexcept { isBundle = true; }

    // Returns the first, with the rest of the chain behind it. The last takes the bundle with it.
    virtual Envelope& unpack() noexcept = 0;

    std::uint32_t count = 0;

private:
    void open(Cell& /*cell*/) final { std::terminate(); }
};

// The first envelope of a chain, which is moved on.
inline Envelope& takeFirst(Envelope*& chain) noexcept {
    Envelope& first = chain->isBundle ? static_cast<Bundle*>(chain)->unpack() : *chain;
    chain = first.next;
    return first;
}

class EnvelopeList {
public:
    bool empty() const noexcept { return head_ == nullptr; }

    void push(Envelope& envelope) noexcept {
        envelope.next = nullptr;
        (empty() ? head_ : tail_->next) = &envelope;
        tail_ = &envelope;
    }

    // Empties the list into a chain, with `rest` behind it.
    Envelope* take(Envelope* rest = nullptr) noexcept {
        if (empty()) {
            return rest;
        }
        if (rest != nullptr) {
            tail_->next = rest;
        }
        return std::exchange(head_, nullptr);
    }

private:
    Envelope* head_ = nullptr;
    Envelope* tail_ = nullptr;
};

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

    bool reaches(const Load& limit) const noexcept { return (local + remote_).reaches(limit); }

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

// An envelope that calls `function(cell)`.
template <class F>
Envelope& errand(F function) {
    struct Errand final : Envelope {
        explicit Errand(F&& f) : body(std::move(f)) {}
        void open(Cell& cell) override {
            const std::unique_ptr<Errand> self(this);
            body(cell);
        }
        F body;
    };
    return *new Errand(std::move(function));
}

} // namespace missive::detail
