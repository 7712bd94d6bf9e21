// Batch: the bytes of one write. Frames that were ready, then frames from backlogs, then at most
// one chunk of a large frame.
//
// Filling it only notes where the queued frames lie, so that it is brief enough to do under a lock.
// assemble() copies them afterwards. A chunk is written from where it lies.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <missive/detail/wire/out_channel.hpp>

namespace missive::detail {

class Batch {
public:
    void takeReady(FrameBuffer& ready) noexcept { frames_.takeFrom(ready); }

    // Both take the next `size` bytes of `from`. Nothing may follow a chunk.
    void addFrames(QueuedFrames& from, std::size_t size) { slices_.push_back(take(from, size)); }
    void addChunk(QueuedFrames& from, std::size_t size, ChannelId channel) noexcept {
        chunk_ = take(from, size);
        chunkChannel_ = channel;
    }
    std::size_t spareCapacity() const noexcept { return frames_.spareCapacity(); }
    bool hasChunk() const noexcept { return static_cast<bool>(chunk_.owner); }

    // Returns false if bytes were lost for lack of memory. Nothing may be written then.
    bool assemble() noexcept {
        for (const Slice& slice : slices_) {
            frames_.append(slice.bytes);
        }
        slices_.clear();
        if (hasChunk()) {
            std::array<std::byte, chunkHeaderSize> header{};
            storeAll(header.data(), static_cast<std::uint32_t>(header.size() + chunk_.bytes.size()),
                     FrameKind::Chunk, chunkChannel_,
                     static_cast<std::uint32_t>(chunk_.owner->bytes.size()));
            frames_.append(header);
        }
        pieces_ = {frames_.bytes(), chunk_.bytes};
        return !frames_.hasLostBytes();
    }

    std::span<const Bytes> unwritten() const noexcept {
        const std::size_t first = pieces_[0].empty() ? 1 : 0;
        return std::span(pieces_).subspan(first, (pieces_[1].empty() ? 1 : 2) - first);
    }

    // Returns whether all of it is written now. The batch may then be filled again.
    bool advance(std::size_t count) noexcept {
        for (Bytes& piece : pieces_) {
            const std::size_t done = std::min(count, piece.size());
            piece = piece.subspan(done);
            count -= done;
        }
        if (!unwritten().empty()) {
            return false;
        }
        frames_.clear();
        chunk_ = {};
        return true;
    }

private:
    struct Slice {
        Ptr<QueuedFrames> owner;
        Bytes bytes;
    };

    static Slice take(QueuedFrames& from, std::size_t size) noexcept {
        from.taken += size;
        return {Ptr(&from), from.bytes.bytes().subspan(from.taken - size, size)};
    }

    FrameBuffer frames_;
    RetryingVector<Slice> slices_;
    Slice chunk_;
    ChannelId chunkChannel_ = noChannel;
    std::array<Bytes, 2> pieces_;
};

} // namespace missive::detail
