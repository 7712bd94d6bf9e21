// InChannel: the receiving end of a peer's channel. It checks the peer's credit, finds the endpoint
// and the decoder, and posts the frames to the mailbox. It decodes nothing.
//
// Threads: the connection's reader. Ownership: its FrameHandler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include <missive/detail/net/encoded_messages.hpp>
#include <missive/detail/typed/host.hpp>
#include <missive/detail/wire/frame_reader.hpp>
#include <missive/detail/wire/wire_id_table.hpp>

namespace missive::detail {

class InChannel {
public:
    explicit InChannel(Ptr<RemoteCaller> caller) noexcept
        : caller_(std::move(caller)), runtime_(caller_->runtime()), account_(caller_->account()) {}

    const std::string& name() const noexcept { return caller_->name(); }
    CreditAccount& account() const noexcept { return account_; }

    // Counts a frame against the window, which must have had room for it.
    [[gnu::always_inline]] void admit(const Fields& frame) {
        const Load window = capacityOf(runtime_.config);
        if ((account_.received.load - knownGranted_).reaches(window)) [[unlikely]] {
            knownGranted_ = responder().granted(account_);
            if ((account_.received.load - knownGranted_).reaches(window)) {
                violate("it sent without credit");
            }
        }
        account_.received += Credit::of(frame.kind(), frame.frameSize());
    }

    // The frame needs no mailbox.
    void returnCreditAtOnce(const Fields& frame) {
        responder().returnCredit(account_, Credit::of(frame.kind(), frame.frameSize()));
    }

    bool isFullyCredited() const noexcept {
        return responder().granted(account_).messages == account_.received.load.messages;
    }
    void confirmAll() { responder().closeAccount(account_); }

    // The endpoint that bears the name now, or null.
    LocalEndpoint* endpoint() {
        if (!cell_ || !cell_->isOpen()) [[unlikely]] {
            flush();
            Ptr<LocalEndpoint> found = runtime_.registry.findOpen(name());
            if (!found) {
                return nullptr;
            }
            cell_ = std::move(found);
            decoders_ = {};
        }
        return cell_.get();
    }

    Cause whyNoEndpoint() const {
        if (runtime_.isStopping()) {
            return {Errc::EnvStopped, "its env is shutting down"};
        }
        return (cell_ ? cell_ : LocalEndpoint::named(runtime_, name()))->whyGone();
    }

    // A Send or an Ask, read up to its payload. Follow it with flush().
    [[gnu::always_inline]] void deliver(Frame& frame, std::uint64_t wireId, std::uint64_t askId) {
        // Frames that gather are posted together, so they share the first one's endpoint.
        const bool hasEndpoint =
            gatheredCount_ > 0 || (!runtime_.isStopping() && endpoint() != nullptr);
        const DecoderRow* const row = hasEndpoint ? decoderFor(wireId) : nullptr;
        if (row != nullptr && row->isRequest == (frame.kind() == FrameKind::Ask) &&
            frame.tailSize() <= runtime_.config.maxMessageBytes) [[likely]] {
            EncodedMessages::prepare(frame.data(), frame.frameSize(), *row);
            gather(frame);
        } else {
            refuse(frame, wireId, askId, hasEndpoint ? whyRefused(frame, row) : whyNoEndpoint());
        }
    }

    // Posts what has gathered. Call it before acting on any other frame, and before the next read.
    [[gnu::noinline]] void flush() noexcept {
        if (gatheredCount_ > 0) {
            ByteBuffer frames;
            frames.reserve(gathered_.size());
            frames.append(std::exchange(gathered_, {}));
            post(std::move(frames), std::exchange(gatheredCount_, 0));
        }
    }

private:
    // A ByteBuffer of this size waits for memory rather than throw, which flush() needs.
    static constexpr std::size_t largestGathered = LargeBlocks::smallest - 1;

    Responder& responder() const noexcept { return caller_->responder(); }

    // Frames that lie side by side share a copy and a post. Posting each alone costs a one-way
    // stream 26%, and one from eight threads 77%.
    [[gnu::always_inline]] void gather(Frame& frame) {
        const std::size_t size = frame.frameSize();
        if (frame.data() != gathered_.data() + gathered_.size() ||
            gathered_.size() + size > largestGathered) {
            flush();
        }
        if (size > largestGathered) {
            post(frame.keep(), 1);
        } else {
            gathered_ = {frame.data() - gathered_.size(), gathered_.size() + size};
            ++gatheredCount_;
        }
    }

    [[gnu::noinline]] void post(ByteBuffer frames, std::uint16_t count) {
        cell_->post(*new EncodedMessages(*caller_, std::move(frames), count));
    }

    [[gnu::cold]] void refuse(const Fields& frame, std::uint64_t wireId, std::uint64_t askId,
                              const Cause& cause) {
        if (frame.kind() == FrameKind::Ask) {
            caller_->fail(askId, cause);
        } else {
            caller_->rejectSend(wireId, cause);
        }
        returnCreditAtOnce(frame);
    }

    [[gnu::cold]] Cause whyRefused(const Fields& frame, const DecoderRow* row) const {
        if (row == nullptr) {
            return unknownMessage();
        }
        if (row->isRequest != (frame.kind() == FrameKind::Ask)) {
            return {Errc::BadMessage, "the two builds disagree on whether it has a Reply"};
        }
        return tooLarge("the message", frame.tailSize(), "receiver's",
                        runtime_.config.maxMessageBytes);
    }

    [[gnu::always_inline]] const DecoderRow* decoderFor(std::uint64_t wireId) {
        const DecoderRow* const known = decoders_.find(wireId);
        return known != nullptr ? known : learnDecoder(wireId);
    }

    [[gnu::noinline]] const DecoderRow* learnDecoder(std::uint64_t wireId) {
        for (const DecoderTable* table : cell_->decoders()) {
            for (const DecoderRow& row : table->rows) {
                if (row.decode != nullptr && row.type->wireId == wireId) {
                    decoders_.add(wireId, row);
                    return &row;
                }
            }
        }
        return nullptr;
    }

    const Ptr<RemoteCaller> caller_;
    // These two are the caller's. Its count changes with every ask, in the endpoint's turn, so the
    // reader keeps off that cache line.
    Runtime& runtime_;
    CreditAccount& account_;
    Load knownGranted_;
    Bytes gathered_; // in the reader's buffer
    std::uint16_t gatheredCount_ = 0;
    Ptr<LocalEndpoint> cell_;
    WireIdTable<DecoderRow> decoders_; // those met so far
};

} // namespace missive::detail
