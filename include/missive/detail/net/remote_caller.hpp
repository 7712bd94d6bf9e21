// RemoteCaller: a peer's channel, as the endpoint that it leads to sees it. It carries answers and
// credit back.
//
// Threads: any.
// Ownership: its InChannel, each of its messages until that is credited, and each unanswered ask.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/arrival.hpp>
#include <missive/detail/policies/hold_queue.hpp>

namespace missive::detail {

class RemoteCaller final : public Caller {
public:
    RemoteCaller(Outbox& outbox, ChannelId channel, std::string name, std::size_t peersLimit,
                 const Arrival& arrival)
        : Caller(outbox.peer().id | peerBit, outbox.responder().isStalled()), outbox_(&outbox),
          name_(std::move(name)),
          replyLimit_(lowerLimit(runtime().config.maxMessageBytes, peersLimit)), arrival_(arrival),
          account_(make<CreditAccount>(channel)) {
        addRecord(costOfNamed(name_));
    }
    ~RemoteCaller() override { removeRecord(costOfNamed(name_)); }

    Runtime& runtime() const noexcept { return outbox_->runtime(); }
    Responder& responder() const noexcept { return outbox_->responder(); }
    const std::string& name() const noexcept { return name_; } // of the endpoint
    const Arrival& arrival() const noexcept { return arrival_; }
    CreditAccount& account() const noexcept { return *account_; }
    Peer peer() const override { return outbox_->peer(); }

    void returnCredit(Load load, std::uint64_t sends) noexcept override {
        responder().returnCredit(*account_, {load, sends});
    }
    [[gnu::noinline]] void setDebt(Load debt) noexcept override {
        responder().announceDebt(*account_, debt);
    }

    // However low the bound is set, circles that overfill their mailboxes a few times must open.
    double highestPressure(std::uint32_t bytes) const noexcept override {
        const std::uint64_t count = responder().envBudget().peerBound() / costOf({1, bytes});
        return std::max(4.0, Load{count, count * bytes}.fractionOf(runtime().limits.capacity));
    }

    void addRecord(std::uint64_t cost) noexcept override { responder().addRecord(cost); }
    void removeRecord(std::uint64_t cost) noexcept override { responder().removeRecord(cost); }

    // As the destination of replies, it takes none at all while the peer does not read them.
    [[gnu::noinline]] double fill() override {
        return responder().stalls(*account_) ? std::numeric_limits<double>::infinity() : 0;
    }
    std::uint64_t progress() override { return 0; }
    HoldQueue& holds() override { return holds_; }
    void awaitRoom(Promise& promise) override {
        if (!responder().addFlowWaiter(*account_, promise)) {
            promise.succeed();
        }
    }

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

    [[gnu::cold]] void fail(std::uint64_t askId, const Cause& cause) noexcept override {
        responder().answer(makeFrame(FrameKind::Failure, withoutNameSecrets(cause.text), askId,
                                     cause.code, cause.mayHaveRun));
    }

    [[gnu::cold]] void reject(const MessageType& type, const Cause& cause) noexcept override {
        // A sender that has left took this message for delivered, so only this side can tell.
        if (!rejectSend(type.wireId, cause) && responder().isClosed(*account_)) {
            reportDeadLetters(runtime(),
                              retrying([&] { return Identity{runtime().self, name_}.uri(); }),
                              type.name, cause);
        }
    }

    // Returns false if it is too late to tell the peer.
    [[gnu::cold]] bool rejectSend(std::uint64_t wireId, const Cause& cause) const noexcept {
        return responder().answer(makeFrame(FrameKind::Reject, withoutNameSecrets(cause.text),
                                            account_->channel, wireId, cause.code),
                                  WriteBy::Worker, account_.get());
    }

private:
    static PayloadLimit lowerLimit(std::size_t own, std::size_t peers) noexcept {
        return peers < own ? PayloadLimit{peers, "asker's"} : PayloadLimit{own, "sender's"};
    }

    const Ptr<Outbox> outbox_;
    const std::string name_;
    const PayloadLimit replyLimit_;
    const Arrival arrival_;
    const Ptr<CreditAccount> account_;
    HoldQueue holds_{*this};
};

} // namespace missive::detail
