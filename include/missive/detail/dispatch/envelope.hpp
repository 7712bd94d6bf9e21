// Envelope: one entry of a mailbox. Whoever opens or refuses it gives it up, even on a throw.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include <missive/detail/base/intrusive_list.hpp>
#include <missive/detail/base/load.hpp>
#include <missive/detail/base/pooled.hpp>
#include <missive/detail/dispatch/target.hpp>

namespace missive::detail {

// A sender that keeps its own count of unhandled messages, and is told (*credited*) when they are
// done with. They do not count in the mailbox's load. It is also the destination of their replies.
class CreditLine : public Destination {
public:
    CreditLine(SourceId id, const Relaxed<bool>& full) noexcept : source(id), seemsFull(full) {}

    // These messages are done with. `sends` of them were no asks.
    virtual void returnCredit(Load load, std::uint64_t sends) noexcept = 0;
    // So much of what was credited is to count as load all the same. See back_pressure.hpp.
    virtual void setDebt(Load debt) noexcept = 0;
    // The fill at which messages of that size take all the memory that this sender may use.
    virtual double highestPressure(std::uint32_t bytes) const noexcept = 0;

    const SourceId source;
    const Relaxed<bool>& seemsFull;
};

class Behaviour;

class Envelope : public Pooled {
public:
    enum class Kind : std::uint8_t {
        Send,
        Ask,
        Bundle,     // several of those two
        Event,      // a timer, a watch, or a step of the library's own
        Reaction,   // a then()
        Resumption, // a coroutine whose wait has ended
        Marker,     // see policies/marker.hpp
    };

    explicit Envelope(Kind what, SourceId from = noSource) noexcept : kind(what), sourceId(from) {}
    Envelope(const Envelope&) = delete;
    Envelope& operator=(const Envelope&) = delete;
    virtual ~Envelope() = default;

    // `object` is null only for a signal, while the endpoint is between two objects.
    virtual void open(Behaviour* object) = 0;
    virtual void refuse(Target& /*target*/, const Cause& /*cause*/) noexcept { delete this; }
    virtual std::string_view name() const noexcept { return {}; }

    bool isMessage() const noexcept { return kind <= Kind::Bundle; }
    // What it adds to a load. A reply that waits for its then() counts: otherwise a mailbox whose
    // messages have all turned into replies would look empty, and let more in. Replies for a peer's
    // work do not, since a lane of them could fill the mailbox and then wait for it.
    Load weight() const noexcept {
        const bool isReply = kind == Kind::Reaction && (sourceId & peerBit) == 0;
        return isSignal ? Load() : Load{isMessage() || isReply ? 1U : 0U, bytes};
    }
    SourceId source() const noexcept { return isOnCredit_ ? line->source : sourceId; }
    CreditLine* creditLine() const noexcept { return isOnCredit_ ? line : nullptr; }

    void setSource(SourceId source) noexcept { sourceId = source; }
    // Each message carries one reference to its line, which a Receipt gives back.
    void setCreditLine(CreditLine& sender) noexcept {
        line = &sender;
        isOnCredit_ = true;
    }

    Envelope* next = nullptr;
    std::uint32_t bytes = 0;        // what a message adds to the load
    std::uint16_t indexOrCount = 0; // a message's index in its protocol, or a bundle's messages
    const Kind kind;
    // A signal goes ahead of other envelopes, and gets into a mailbox that is paused or closed.
    bool isSignal : 1 = false;
    bool servesForeignAwait : 1 = false; // see policies/foreign_waits.hpp
    bool isUrgent : 1 = false;           // see policies/urgent_timers.hpp

private:
    bool isOnCredit_ : 1 = false;
    union { // one word for both keeps the smallest messages at 48 bytes
        SourceId sourceId;
        CreditLine* line;
    };
};

using EnvelopeList = IntrusiveList<Envelope, &Envelope::next>;

// Messages that share one push, and get their own envelopes only as their turn comes.
class Bundle : public Envelope {
public:
    Bundle() noexcept : Envelope(Kind::Bundle) {}

    // Returns the first message. Its `next` is this bundle, or after the last, the bundle's `next`.
    virtual Envelope& unpack() noexcept = 0;
};

// Takes the first envelope off a chain.
[[gnu::always_inline]] inline Envelope& takeFirst(Envelope*& chain) noexcept {
    Envelope& first =
        chain->kind == Envelope::Kind::Bundle ? static_cast<Bundle*>(chain)->unpack() : *chain;
    chain = first.next;
    return first;
}

// An envelope that calls `function(object)` when it is opened.
template <std::invocable<Behaviour*> F>
Envelope& makeTask(F function, SourceId source = noSource,
                   Envelope::Kind kind = Envelope::Kind::Event) {
    struct Task final : Envelope {
        Task(F&& f, Kind what, SourceId from) : Envelope(what, from), body(std::move(f)) {}
        void open(Behaviour* object) override {
            const std::unique_ptr<Envelope> self(this);
            body(object);
        }
        F body;
    };
    return *new Task(std::move(function), kind, source);
}

template <std::invocable F>
Envelope& makeSignal(F function) {
    Envelope& signal = makeTask([body = std::move(function)](Behaviour* /*object*/) { body(); });
    signal.isSignal = true;
    return signal;
}

} // namespace missive::detail
