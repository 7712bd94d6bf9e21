// InChannel: the receiving end of a peer's channel. It finds the endpoint, turns frames into
// envelopes, and carries answers and credit back.
//
// Threads: the members of Caller are for any; the rest for the connection's reader.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/ref_text.hpp>
#include <missive/detail/typed/host.hpp>

namespace missive::detail {

inline DecodeLimits decodeLimits(const RpcEnvConfig& config) noexcept {
    return {config.maxNesting, config.maxDecodeExpansion};
}

class InChannel final : public Caller {
public:
    InChannel(Outbox& outbox, ChannelId channel, std::string name, std::size_t peersLimit,
              Arrival arrival)
        : Caller(outbox.peer().id | peerBit, outbox.responder().isStalled()), outbox_(&outbox),
          name_(std::move(name)),
          replyLimit_(lowerLimit(outbox.runtime().config.maxMessageBytes, peersLimit)),
          arrival_(arrival), account_(make<CreditAccount>(channel)) {}

    const std::string& name() const noexcept { return name_; }
    CreditAccount& account() const noexcept { return *account_; }
    Responder& responder() const noexcept { return outbox_->responder(); }

    void returnCredit(Load load, std::uint64_t sends) noexcept override {
        responder().returnCredit(*account_, {load, sends});
    }
    void setDebt(Load debt) noexcept override { responder().announceDebt(*account_, debt); }

    // As the destination of replies, it takes none at all while the peer does not read them.
    double fill() override {
        return responder().stalls(*account_) ? std::numeric_limits<double>::infinity() : 0;
    }
    std::uint64_t progress() override { return 0; }
    void awaitRoom(Promise& promise, SourceId /*sender*/) override {
        if (!responder().addFlowWaiter(*account_, promise)) {
            promise.succeed();
        }
    }
    void stopAwaitingRoom(Promise& promise) noexcept override {
        responder().removeFlowWaiter(*account_, promise);
    }

    Peer peer() const override { return outbox_->peer(); }

    void reply(std::uint64_t askId, Encoder encode, const void* value) noexcept override {
        Outgoing mail;
        beginFrame(mail.frame, FrameKind::Reply, askId);
        if (auto cause = encodePayload(mail, encode, value, "the reply", replyLimit_))
            [[unlikely]] {
            cause->mayHaveRun = true;
            fail(askId, *cause);
        } else {
            responder().answer(std::move(mail.frame), WriteBy::Anyone, account_.get());
        }
    }

    void fail(std::uint64_t askId, const Cause& cause) noexcept override {
        responder().answer(makeFrame(FrameKind::Failure, withoutNameSecrets(cause.text), askId,
                                     cause.code, cause.mayHaveRun));
    }

    void reject(const MessageType& type, const Cause& cause) noexcept override {
        // A sender that has left took this message for delivered, so only this side can tell.
        if (!rejectSend(type.wireId, cause) && responder().isClosed(*account_)) {
            Runtime& runtime = outbox_->runtime();
            reportDeadLetters(runtime,
                              retrying([&] { return Identity{runtime.self, name_}.uri(); }),
                              type.name, cause);
        }
    }

    // Counts a frame against the window, which must have had room for it.
    void admit(const Fields& frame) {
        const Load window = capacityOf(outbox_->runtime().config);
        if ((account_->received.load - knownGranted_).reaches(window)) [[unlikely]] {
            knownGranted_ = responder().granted(*account_);
            if ((account_->received.load - knownGranted_).reaches(window)) {
                violate("it sent without credit");
            }
        }
        account_->received += Credit::of(frame.kind(), frame.frameSize());
    }

    // The frame needs no mailbox.
    void returnCreditAtOnce(const Fields& frame) {
        responder().returnCredit(*account_, Credit::of(frame.kind(), frame.frameSize()));
    }

    bool isFullyCredited() const noexcept {
        return responder().granted(*account_).messages == account_->received.load.messages;
    }
    void confirmAll() { responder().closeAccount(*account_); }

    // The endpoint that bears the name now, or null.
    LocalEndpoint* endpoint() {
        if (!cell_ || !cell_->isOpen()) [[unlikely]] {
            flush();
            Ptr<LocalEndpoint> found = outbox_->runtime().registry.findOpen(name_);
            if (!found) {
                return nullptr;
            }
            cell_ = std::move(found);
            decoders_.clear();
        }
        return cell_.get();
    }

    Cause whyNoEndpoint() const {
        Runtime& runtime = outbox_->runtime();
        if (runtime.isStopping()) {
            return {Errc::EnvStopped, "its env is shutting down"};
        }
        return (cell_ ? cell_ : LocalEndpoint::named(runtime, name_))->whyGone();
    }

    // Small messages gather in a bundle until this is called. Call it before acting on any other
    // frame. Posting each alone costs a one-way stream 26%, and one from eight threads 77%.
    void flush() noexcept {
        // It is empty if there was no memory for its first message.
        if (gathered_ && gathered_->indexOrCount > 0) {
            retain(gathered_->indexOrCount);
            cell_->post(*gathered_.release());
        }
    }

    // A Send or an Ask, read up to its payload.
    void deliver(const Fields& frame, std::uint64_t wireId, std::uint64_t askId) {
        const std::optional<Cause> cause = tryDeliver(frame, wireId, askId);
        if (!cause) [[likely]] {
            return;
        }
        if (frame.kind() == FrameKind::Ask) {
            fail(askId, *cause);
        } else {
            rejectSend(wireId, *cause);
        }
        returnCreditAtOnce(frame);
    }

private:
    // Copying a larger one would cost more than it saves.
    static constexpr std::size_t largestGathered = 1024;
    static constexpr std::size_t largestBundle = std::size_t{15} << 10U;

    static PayloadLimit lowerLimit(std::size_t own, std::size_t peers) noexcept {
        return peers < own ? PayloadLimit{peers, "asker's"} : PayloadLimit{own, "sender's"};
    }

    struct Encoded {
        const DecoderRow* row;
        std::uint64_t askId;
        std::uint32_t frameSize;
        std::uint32_t payloadSize;
    };

    class Gathered final : public Bundle {
    public:
        explicit Gathered(InChannel& channel) noexcept { setCreditLine(channel); }

        // Returns the size so far. It writes field by field, since reading back a struct that was
        // just written in pieces stalls.
        std::size_t add(const DecoderRow* row, std::uint64_t askId, std::uint32_t frameSize,
                        Bytes payload) {
            std::byte* const place = contents_.extend(sizeof(Encoded) + payload.size());
            store(place + offsetof(Encoded, row), reinterpret_cast<std::uintptr_t>(row));
            store(place + offsetof(Encoded, askId), askId);
            store(place + offsetof(Encoded, frameSize), frameSize);
            store(place + offsetof(Encoded, payloadSize),
                  static_cast<std::uint32_t>(payload.size()));
            std::copy_n(payload.data(), payload.size(), place + sizeof(Encoded));
            ++indexOrCount;
            return contents_.size();
        }

        Envelope& unpack() noexcept override {
            const auto message = load<Encoded>(contents_.data() + taken_);
            const Bytes payload =
                contents_.bytes().subspan(taken_ + sizeof message, message.payloadSize);
            taken_ += sizeof message + payload.size();
            Envelope& envelope = static_cast<InChannel*>(creditLine())->decode(message, payload);
            envelope.next = --indexOrCount > 0 ? this : next;
            if (indexOrCount == 0) {
                delete this;
            }
            return envelope;
        }

    private:
        void open(Behaviour* /*object*/) override { std::terminate(); } // it is only unpacked

        ByteBuffer contents_;
        std::size_t taken_ = 0;
    };

    // Has failed already, and keeps the message's place so that its credit is returned.
    struct Undecodable final : Envelope {
        Undecodable(InChannel& channel, const Encoded& message, const std::string& why)
            : Envelope(message.row->isRequest ? Kind::Ask : Kind::Send) {
            const MessageType& type = *message.row->type;
            channel.outbox_->runtime().reporter.warn(
                Topic::Peers, {"peer ", channel.peer().toString(), " sent \"", channel.name_,
                               "\" a ", type.name, " that cannot be decoded: ", why});
            const Cause cause{Errc::BadMessage, join({"the message cannot be decoded: ", why})};
            kind == Kind::Send ? channel.reject(type, cause) : channel.fail(message.askId, cause);
        }
        void open(Behaviour* /*object*/) override { delete this; }
    };

    std::optional<Cause> tryDeliver(const Fields& frame, std::uint64_t wireId,
                                    std::uint64_t askId) {
        Runtime& runtime = outbox_->runtime();
        LocalEndpoint* const cell = runtime.isStopping() ? nullptr : endpoint();
        if (cell == nullptr) [[unlikely]] {
            return whyNoEndpoint();
        }
        const DecoderRow* const row = decoderFor(wireId);
        if (row == nullptr) [[unlikely]] {
            return unknownMessage();
        }
        if (row->isRequest != (frame.kind() == FrameKind::Ask)) [[unlikely]] {
            return Cause{Errc::BadMessage, "the two builds disagree on whether it has a Reply"};
        }
        if (frame.tailSize() > runtime.config.maxMessageBytes) [[unlikely]] {
            return tooLarge("the message", frame.tailSize(), "receiver's",
                            runtime.config.maxMessageBytes);
        }
        const auto frameSize = static_cast<std::uint32_t>(frame.frameSize());
        if (frame.frameSize() > largestGathered) {
            flush();
            retain();
            cell->post(decode({row, askId, frameSize, 0}, frame.tail()));
        } else {
            if (!gathered_) {
                gathered_ = std::make_unique<Gathered>(*this);
            }
            if (gathered_->add(row, askId, frameSize, frame.tail()) >= largestBundle) {
                flush();
            }
        }
        return std::nullopt;
    }

    Envelope& decode(const Encoded& message, Bytes payload) noexcept {
        Envelope& envelope = tryDecode(message, payload);
        envelope.setCreditLine(*this);
        envelope.bytes = message.frameSize;
        return envelope;
    }

    Envelope& tryDecode(const Encoded& message, Bytes payload) noexcept {
        // Decoding is no handler, even in a cell's turn.
        const Scoped<Actor*> outside(currentContext.actor, nullptr);
        const Scoped arrival(currentArrival, &arrival_);
        try {
            return *message.row->decode(payload, decodeLimits(outbox_->runtime().config), *this,
                                        message.askId);
        } catch (...) {
            return *new Undecodable(*this, message, textOf(std::current_exception()));
        }
    }

    const DecoderRow* decoderFor(std::uint64_t wireId) {
        for (const auto& [id, row] : decoders_) {
            if (id == wireId) {
                return row;
            }
        }
        for (const DecoderTable* table : cell_->decoders()) {
            for (const DecoderRow& row : table->rows) {
                if (row.decode != nullptr && row.type->wireId == wireId) {
                    return decoders_.emplace_back(wireId, &row).second;
                }
            }
        }
        return nullptr;
    }

    bool rejectSend(std::uint64_t wireId, const Cause& cause) noexcept {
        return responder().answer(makeFrame(FrameKind::Reject, withoutNameSecrets(cause.text),
                                            account_->channel, wireId, cause.code),
                                  WriteBy::Worker, account_.get());
    }

    Ptr<Outbox> outbox_;
    const std::string name_;
    const PayloadLimit replyLimit_;
    const Arrival arrival_;
    const Ptr<CreditAccount> account_;
    Load knownGranted_;
    std::unique_ptr<Gathered> gathered_;
    Ptr<LocalEndpoint> cell_;
    std::vector<std::pair<std::uint64_t, const DecoderRow*>> decoders_; // those met so far
};

} // namespace missive::detail
