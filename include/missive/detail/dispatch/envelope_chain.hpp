// Envelopes in a row: a list to add to, and a chain to take from.
#pragma once

#include <cstdint>
#include <exception>

#include <missive/detail/base/intrusive_queue.hpp>
#include <missive/detail/dispatch/envelope.hpp>

namespace missive::detail {

// Several messages from one source that are still encoded. Taking them out one by one in the
// endpoint's turn lets each reuse the memory of the last, and they share one push.
class Bundle : public Envelope {
public:
    Bundle() noexcept { isBundle = true; }

    // Returns the first, with the rest of the chain behind it. The last takes the bundle with it.
    virtual Envelope& unpack() noexcept = 0;

    std::uint32_t count = 0;

private:
    void open(Actor& /*actor*/) final { std::terminate(); }
};

// The first envelope of a chain, which is moved on.
inline Envelope& takeFirst(Envelope*& chain) noexcept {
    Envelope& first = chain->isBundle ? static_cast<Bundle*>(chain)->unpack() : *chain;
    chain = first.next;
    return first;
}

using EnvelopeList = IntrusiveQueue<Envelope, &Envelope::next>;

} // namespace missive::detail
