// Transfers: the large frames that are part way through their chunks. A SendQueue owns it.
//
// The peer must hold all of them before it can free any. So their number is limited, and so is
// their size, or they alone could bring the peer to its bound.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <utility>

#include <missive/detail/wire/frames.hpp>

namespace missive::detail {

class Transfers {
public:
    void limitTo(std::uint64_t bytes) noexcept { mostBytes_ = bytes; }

    bool empty() const noexcept { return slots_ == 0; }
    bool mayBegin() const noexcept {
        return empty() ||
               (std::cmp_less(std::popcount(slots_), mostTransfers) && bytes_ < mostBytes_);
    }

    // Returns the lowest slot that was free.
    std::uint8_t begin(std::size_t frameSize) noexcept {
        const auto slot = static_cast<std::uint8_t>(std::countr_one(slots_));
        slots_ ^= 1U << slot;
        bytes_ += frameSize;
        return slot;
    }
    void end(std::uint8_t slot, std::size_t frameSize) noexcept {
        slots_ ^= 1U << slot;
        bytes_ -= frameSize;
    }

private:
    unsigned slots_ = 0; // a bit for each
    std::uint64_t bytes_ = 0;
    std::uint64_t mostBytes_ = std::numeric_limits<std::uint64_t>::max();
};

} // namespace missive::detail
