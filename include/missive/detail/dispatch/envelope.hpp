// Envelope: one entry of a mailbox. A message, a callback that is due, or an event.
#pragma once

#include <cstdint>
#include <string_view>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/load.hpp>
#include <missive/detail/base/pooled.hpp>
#include <missive/detail/dispatch/target.hpp>

namespace missive::detail {

// A peer's line to one endpoint. Its messages are bounded by credit, not by the mailbox.
class Source : public Counted {
public:
    // These messages are done with; `sends` of them were no asks.
    virtual void settle(Load load, std::uint64_t sends) noexcept = 0;

    // True while the peer is not reading its replies.
    bool isStalled() const noexcept { return stalled_; }

    // Calls `resume` once that has passed. Returns false instead if it already has.
    virtual bool whenFlowing(Action resume) = 0;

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

    virtual void open(Actor& actor) = 0;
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

} // namespace missive::detail
