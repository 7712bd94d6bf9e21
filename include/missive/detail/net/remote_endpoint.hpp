// RemoteEndpoint: what a ref to another env's endpoint points to.
//
// It keeps to one outbox until that closes, and asks the router for another at its next message.
// That is how refs heal.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/router.hpp>
#include <missive/detail/typed/codecs.hpp>

namespace missive::detail {

class RemoteEndpoint final : public RemoteTarget {
public:
    RemoteEndpoint(Router& router, Identity identity, std::span<const EncoderRow> encoders)
        : RemoteTarget(router.runtime()), router_(&router), identity_(std::move(identity)),
          encoders_(encoders) {}
    ~RemoteEndpoint() override {
        if (outbox_) {
            outbox_->detach(channel_);
        }
    }

    Identity identity() const override {
        Identity current = identity_;
        current.owner.id = peer().id;
        return current;
    }

    Peer peer() const override {
        if (dispatcher().isInherited()) {
            return identity_.owner;
        }
        const Locked guard(lock_);
        return latestPeer();
    }

    void transmit(const MessageType& type, std::size_t hint, const void* message,
                  Ptr<Promise> ask) override {
        const EncoderRow& row = *findRow(encoders_, type, hint);
        Outgoing mail;
        mail.type = &type;
        mail.ask.promise = std::move(ask);
        mail.ask.decodeReply = row.decodeReply;
        if (mail.ask.promise) {
            beginFrame(mail.frame, FrameKind::Ask, noChannel, type.wireId, std::uint64_t{0});
        } else {
            mail.mayLinger = currentContext.actor == nullptr;
            beginFrame(mail.frame, FrameKind::Send, noChannel, type.wireId);
        }
        if (const auto cause = encodePayload(mail, row.encode, message, "the message",
                                             {runtimeOf(*this).config.maxMessageBytes, "sender's"}))
            [[unlikely]] {
            refuse(mail, *cause);
        } else {
            submit(mail);
        }
    }

    [[gnu::cold]] void awaitStop(Promise& promise, const std::string& watcher) override {
        Outgoing mail{
            makeFrame(FrameKind::Watch, watcher, noChannel, std::uint64_t{0}, std::uint64_t{0})};
        mail.ask.promise = Ptr(&promise);
        submit(mail);
    }

    SourceId asSource() const override { return peer().id | peerBit; }

    double fill() override { return status().fill; }
    std::uint64_t progress() override { return status().confirmed; }

    HoldQueue& holds() override { return holds_; }
    void awaitRoom(Promise& promise) override {
        if (!status(&promise).isWaiting) {
            promise.succeed();
        }
    }

    [[gnu::cold]] bool withdraw(Promise& promise, bool recall) noexcept override {
        Locked guard(lock_);
        for (Ptr<Outbox> outbox = outbox_; outbox; outbox = outbox->successor()) {
            if (const auto withdrawn = outbox->withdraw(promise, recall)) {
                guard.unlock();
                if (withdrawn->needsWriter) {
                    outbox->queue().startWriter(WriteBy::Worker);
                }
                withdrawn->woken.succeedAll();
                return withdrawn->mayHaveRun;
            }
        }
        // Either its end is on the way, or it has yet to be submitted and now never will be.
        promise.ticket = promise.ticket == 0 ? neverSubmit : promise.ticket;
        return promise.ticket != neverSubmit;
    }

    [[gnu::cold]] void probe(const Probe& probe) override {
        Locked guard(lock_);
        Ptr<Outbox> outbox = outbox_;
        guard.unlock();
        while (Ptr<Outbox> next = outbox ? outbox->successor() : nullptr) {
            outbox = std::move(next);
        }
        if (outbox && outbox->peer().id != 0 && !outbox->responder().isStalled()) {
            outbox->responder().answer(makeFrame(FrameKind::Probe, identity_.name, probe.origin,
                                                 std::bit_cast<std::uint64_t>(probe.fill),
                                                 probe.budget));
        }
    }

private:
    static constexpr std::uint64_t neverSubmit = std::numeric_limits<std::uint64_t>::max();

    void submit(Outgoing& mail) {
        const Promise* const ask = mail.ask.promise.get();
        for (Locked guard(lock_);; guard.lock()) {
            if (ask != nullptr && ask->ticket == neverSubmit) [[unlikely]] {
                return;
            }
            Outbox* const outbox = outbox_.get();
            const auto accepted = outbox != nullptr ? outbox->submit(channel_, mail)
                                                    : Outbox::Accepted{Outbox::Accepted::Closed};
            noteFull(accepted.isFull);
            if (accepted.outcome == Outbox::Accepted::Yes) [[likely]] {
                guard.unlock();
                if (accepted.needsWriter) {
                    outbox->queue().startWriter(mail.mayLinger ? WriteBy::Sender : WriteBy::Anyone);
                }
                return;
            }
            const std::optional<Cause> cause = accepted.outcome == Outbox::Accepted::Closed
                                                   ? reroute(guard, true)
                                                   : outbox->refusal(accepted, mail);
            guard.unlock();
            if (cause) {
                refuse(mail, *cause);
                return;
            }
        }
    }

    [[gnu::cold]] void refuse(const Outgoing& mail, const Cause& cause) {
        if (mail.ask.promise) {
            mail.ask.promise->fail(cause);
        } else if (cause.code == Errc::Overloaded || cause.code == Errc::BadMessage) {
            throw sendError(identity_.uri(), mail.type->name, cause);
        } else {
            reportDeadLetters(runtimeOf(*this), identity_.uri(), mail.type->name, cause);
        }
    }

    // Empty if the owner cannot be reached. Only a ref that was never used dials here.
    [[gnu::noinline]] Outbox::ChannelStatus status(Promise* roomWaiter = nullptr) {
        Locked guard(lock_);
        do {
            if (const auto found = outbox_ ? outbox_->status(channel_, roomWaiter) : std::nullopt) {
                return *found;
            }
        } while (!reroute(guard, !outbox_));
        return {};
    }

    // The outbox has closed: moves on to another, or says why there is none. Unlocks meanwhile.
    [[gnu::cold]] std::optional<Cause> reroute(Locked& guard, bool mayDial) {
        lastPeer_ = latestPeer();
        const Ptr<Outbox> closed = outbox_;
        Identity wanted = identity_;
        wanted.owner.id = lastPeer_.id;
        wanted.isDialable &= mayDial;
        guard.unlock();
        const Ptr<Outbox> successor = closed ? closed->successor() : nullptr;
        const Result<Ptr<Outbox>> next = successor ? successor : router_->route(wanted);
        guard.lock();
        if (!next) {
            return Cause{next.error().code(), next.error().what()};
        }
        if (outbox_ == closed) {
            outbox_ = *next;
            channel_ = outbox_->attach(identity_.name);
        }
        return std::nullopt;
    }

    [[gnu::noinline]] Peer latestPeer() const {
        for (Ptr<Outbox> outbox = outbox_; outbox; outbox = outbox->successor()) {
            if (Peer peer = outbox->peer(); peer.id != 0) {
                return peer;
            }
        }
        return Retrying<Peer>(lastPeer_);
    }

    Ptr<Router> router_;
    const Identity identity_;
    std::span<const EncoderRow> encoders_;
    HoldQueue holds_{*this};

    mutable SpinLock lock_; // guards the rest; taken before an outbox's
    Ptr<Outbox> outbox_;
    OutChannel* channel_ = nullptr;
    Peer lastPeer_ = identity_.owner;
};

} // namespace missive::detail
