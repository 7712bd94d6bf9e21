// FrameReader: cuts a stream of bytes into frames, and joins chunks into the frames they carry.
//
// It allocates in proportion to what has arrived, never to what a header claims. Malformed input
// throws RpcError.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/wire/frames.hpp>

namespace missive::detail {

// A frame that has arrived. Its bytes may be written to, and last until the reader's next space().
// Those of one that came in chunks have a buffer of their own, and last only for the call.
class Frame : public Fields {
public:
    explicit Frame(std::span<std::byte> bytes) noexcept
        : Fields(bytes, bytes.size()), data_(bytes.data()) {}
    Frame(ByteBuffer& own, std::size_t size) noexcept
        : Fields(own.bytes(), size), data_(own.data()), own_(&own) {}

    std::byte* data() const noexcept { return data_; }
    bool hasOwnBuffer() const noexcept { return own_ != nullptr; }

    // Takes that buffer over, or else makes a copy.
    ByteBuffer keep() {
        if (hasOwnBuffer()) {
            return std::move(*own_);
        }
        ByteBuffer copy;
        copy.append({data_, frameSize()});
        return copy;
    }

private:
    std::byte* data_;
    ByteBuffer* own_ = nullptr;
};

// What a connection's reader reports to its peer's budget.
struct Intake {
    Load arrived{};               // frames that need credit, since the last report
    std::uint64_t unfinished = 0; // the bytes so far of frames that come in chunks
    std::uint64_t missing = 0;    // the rest of those frames
    std::uint64_t bufferSize = 0;
};

class FrameReader {
public:
    explicit FrameReader(std::size_t maxMessageBytes)
        : largestKept_(maxMessageBytes + longestHeader) {}

    // Until this is called, only the small frames of the handshake are accepted.
    void trustPeer() noexcept { isTrusted_ = true; }

    // Lets go of the memory that a burst needed, at the next read.
    void relax() noexcept { readSize_ = smallestRead; }

    void limitReads(std::uint64_t size) noexcept {
        mostRead_ = static_cast<std::size_t>(std::min<std::uint64_t>(size, 2 * largestChunk));
        readSize_ = std::min(readSize_, mostRead_);
    }

    // Lets go of that memory now, since no read will follow for a while.
    void shrink() noexcept {
        relax();
        static_cast<void>(ranOutOfMemory([this] { dropConsumed(); }));
    }

    // The memory that it holds, and how much more the frames that it has begun will take.
    Intake intake() const noexcept {
        Intake intake{.bufferSize = buffer_.capacity()};
        for (const auto& [channel, each] : assemblies_) {
            intake.unfinished += each.isKept ? each.received : 0;
            intake.missing += each.isKept ? each.size - each.received : 0;
        }
        return intake;
    }

    // Where the next bytes go. Follow it with consume().
    std::span<std::byte> space() {
        dropConsumed();
        isDirect_ = chunkLeft_ >= smallestDirectRead && assembly_->isKept;
        if (isDirect_) {
            offered_ = std::min(chunkLeft_ + smallestRead, mostRead_);
            return {assembly_->frame.extend(offered_), offered_};
        }
        offered_ = readSize_;
        buffer_.reserve(std::max(buffer_.capacity(), buffer_.size() + offered_));
        return {buffer_.extend(offered_), offered_};
    }

    // Calls `onFrame(Frame)` for each frame that is now whole, until that returns false. To go on
    // from there without a read, call it again with a count of 0.
    template <class OnFrame>
    void consume(std::size_t count, const OnFrame& onFrame) {
        const std::size_t offered = std::exchange(offered_, 0);
        if (std::exchange(isDirect_, false)) {
            const std::size_t inChunk = std::min(count, chunkLeft_);
            const std::size_t end = assembly_->received + inChunk;
            buffer_.append(assembly_->frame.bytes().subspan(end, count - inChunk));
            assembly_->frame.truncate(end);
            if (!advanceChunk(inChunk, onFrame)) {
                return;
            }
        } else {
            buffer_.truncate(buffer_.size() - (offered - count));
            readSize_ = count == readSize_ ? std::min(4 * readSize_, largestRead) : readSize_;
        }
        Unread rest = Unread(buffer_.data(), buffer_.size()).subspan(consumed_);
        while (step(rest, onFrame)) {
        }
        consumed_ = buffer_.size() - rest.size();
    }

private:
    static constexpr std::size_t smallestRead = 128; // an idle connection holds this much
    static constexpr std::size_t largestRead = std::size_t{128} << 10U;
    // So much of a chunk is read straight into its place, together with the next header. That
    // earns asks of 64 KiB 10%, and asks of 1 MiB 13%.
    static constexpr std::size_t smallestDirectRead = std::size_t{8} << 10U;
    static constexpr std::size_t largestGreeting = 4096;

    using Unread = std::span<std::byte>;

    struct Assembly {
        ByteBuffer frame;
        ChannelId channel = 0;
        std::size_t size = 0;
        std::size_t received = 0;
        bool isKept = true; // otherwise only its header is, to say who must be told
    };

    void dropConsumed() {
        const Bytes rest = buffer_.bytes().subspan(consumed_);
        if (buffer_.capacity() > 2 * rest.size() + 4 * readSize_) {
            ByteBuffer smaller;
            smaller.append(rest);
            buffer_ = std::move(smaller);
        } else if (consumed_ > 0) {
            std::memmove(buffer_.data(), rest.data(), rest.size());
            buffer_.truncate(rest.size());
        }
        consumed_ = 0;
    }

    // Returns whether to go on.
    template <class OnFrame>
    [[gnu::always_inline]] bool step(Unread& rest, const OnFrame& onFrame) {
        if (magicSeen_ < wireMagic.size()) [[unlikely]] {
            checkMagic(rest);
        }
        if (chunkLeft_ > 0) {
            const std::size_t count = std::min(chunkLeft_, rest.size());
            const std::size_t room =
                assembly_->isKept ? count : longestHeader - assembly_->frame.size();
            assembly_->frame.append(
                std::exchange(rest, rest.subspan(count)).first(std::min(count, room)));
            return count > 0 && advanceChunk(count, onFrame);
        }
        if (rest.size() < frameHeaderSize) {
            return false;
        }
        const std::size_t size = load<std::uint32_t>(rest.data());
        if (kindOf(rest) == FrameKind::Chunk && isTrusted_) {
            return beginChunk(rest, size);
        }
        if (size < frameHeaderSize || size > (isTrusted_ ? largestFrame : largestGreeting)) {
            violate("a frame has an impossible size");
        }
        return rest.size() >= size &&
               onFrame(Frame(std::exchange(rest, rest.subspan(size)).first(size)));
    }

    [[gnu::cold]] void checkMagic(Unread& rest) {
        for (; !rest.empty() && magicSeen_ < wireMagic.size(); rest = rest.subspan(1)) {
            const auto byte = static_cast<char>(rest[0]);
            constexpr char tlsAlert = 0x15;
            constexpr char tlsHandshake = 0x16;
            if (magicSeen_ == 0 && (byte == tlsAlert || byte == tlsHandshake)) {
                throw RpcError(Errc::AuthFailed,
                               "the peer speaks TLS, but this env does not; give "
                               "both a TlsTransport with a secret or certificates");
            }
            if (byte != wireMagic[magicSeen_++]) {
                throw RpcError(Errc::Unreachable,
                               "the peer is no missive env: it sent something else");
            }
        }
    }

    [[gnu::noinline]] bool beginChunk(Unread& rest, std::size_t size) {
        if (size <= chunkHeaderSize || size > chunkHeaderSize + largestChunk) {
            violate("a chunk has an impossible size");
        }
        if (rest.size() < chunkHeaderSize) {
            return false;
        }
        Fields fields(std::exchange(rest, rest.subspan(chunkHeaderSize)), size);
        const auto channel = fields.get<ChannelId>();
        const std::size_t whole = fields.get<std::uint32_t>();
        chunkLeft_ = size - chunkHeaderSize;
        assembly_ = &assemblies_[channel];
        if (assembly_->size == 0) {
            *assembly_ = {{}, channel, whole, 0, whole <= largestKept_};
        }
        const std::size_t received = assembly_->received + chunkLeft_;
        if (whole != assembly_->size || whole <= largestFrame || received > whole) {
            violate("a chunk does not fit its frame");
        }
        if (assemblies_.size() > mostTransfers) {
            violate("it has too many frames in chunks at a time");
        }
        if (assembly_->isKept && received + smallestRead > assembly_->frame.capacity()) {
            assembly_->frame.reserve(std::max(roomFor(*assembly_), received) + smallestRead);
        }
        return true;
    }

    // The whole size, an eighth of it, and so on: the most that is within 16 times what has come.
    // So the longest copy, during which no connection is read, is an eighth of the frame.
    static std::size_t roomFor(const Assembly& assembly) noexcept {
        std::size_t room = assembly.size;
        while (room / 16 > assembly.received) {
            room /= 8;
        }
        return room;
    }

    template <class OnFrame>
    bool advanceChunk(std::size_t count, const OnFrame& onFrame) {
        chunkLeft_ -= count;
        assembly_->received += count;
        if (assembly_->received < assembly_->size) {
            return true;
        }
        Assembly done = std::move(*assembly_);
        assemblies_.erase(done.channel);
        return onFrame(Frame(done.frame, done.size));
    }

    std::size_t largestKept_;
    std::size_t magicSeen_ = 0;
    bool isTrusted_ = false;
    bool isDirect_ = false; // space() was in the assembly
    std::size_t offered_ = 0;
    std::size_t readSize_ = smallestRead;
    std::size_t mostRead_ = 2 * largestChunk;
    ByteBuffer buffer_;
    std::size_t consumed_ = 0; // at its start

    std::size_t chunkLeft_ = 0;
    Assembly* assembly_ = nullptr;
    RetryingMap<ChannelId, Assembly> assemblies_;
};

} // namespace missive::detail
