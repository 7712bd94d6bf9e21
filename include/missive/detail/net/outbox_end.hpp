// What becomes of an outbox and its messages: opened, confirmed, rejected, merged, closed.
//
// Threads: all of this is called by the connection's reader.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/outbox.hpp>

namespace missive::detail {

inline std::string Outbox::uriOf(const Channel& channel) const {
    return retrying([&] {
        return RpcEndpointAddress{dialled_ ? dialled_ : hello_.peer.address, channel.name}.toUrl();
    });
}

inline void Outbox::open(const Hello& theirs) {
    Locked guard(lock_);
    // A peer that offers more than we would does not thereby decide how much we hold for it.
    const Load window{std::min(hello_.window.messages, theirs.window.messages),
                      std::min(hello_.window.bytes, theirs.window.bytes)};
    hello_ = theirs;
    hello_.window = window;
    state_ = State::Open;
    for (auto& [name, channel] : channels_) {
        lineUp(channel);
    }
    unlockAndWrite(guard, WriteBy::Worker);
}

// Any thread may call this one.
inline void Outbox::releaseSenders() {
    RetryingVector<PromiseSet> woken;
    Locked guard(lock_);
    for (auto& [name, channel] : channels_) {
        if (!channel.waiters.empty()) {
            woken.push_back(std::exchange(channel.waiters, {}));
        }
    }
    guard.unlock();
    for (const PromiseSet& senders : woken) {
        senders.succeedAll();
    }
}

inline void Outbox::onCredit(ChannelId id, const Tally& credit) {
    Locked guard(lock_);
    Channel* const found = opened_.find(id);
    if (found == nullptr) {
        violate("it gave credit for no channel");
    }
    Channel& channel = *found;
    const Tally& owed = channel.inFlight;
    if (credit.load.messages > owed.load.messages || credit.load.bytes > owed.load.bytes ||
        credit.sends > owed.sends) {
        violate("it confirmed more than was sent");
    }
    channel.inFlight -= credit;
    channel.confirmed += credit.load.messages;
    const PromiseSet woken = channel.takeWaitersIfRoom(hello_.window);
    if (lineUp(channel)) {
        unlockAndWrite(guard, WriteBy::Worker);
    } else {
        reclaimIfIdle(channel);
        guard.unlock();
    }
    woken.succeedAll();
}

inline void Outbox::onReject(ChannelId id, std::uint64_t wireId, const Cause& cause) {
    Locked guard(lock_);
    Channel* const found = opened_.find(id);
    if (found == nullptr || found->inFlight.sends == 0) {
        violate("it rejected what was not sent");
    }
    const std::string uri = uriOf(*found);
    const std::string_view message = found->nameOfSend(wireId);
    guard.unlock();
    reportDeadLetters(*runtime_, uri, message, cause);
}

inline void Outbox::drain() {
    Locked guard(lock_);
    if (state_ == State::Open) {
        state_ = State::Draining;
        unlockAndWrite(guard, WriteBy::Worker);
    }
}

// Nothing of ours has been sent yet. Senders find the outbox closed only once all of it has
// moved, so their order holds. Call close() next.
inline void Outbox::mergeInto(Outbox& other) {
    Locked guard(lock_);
    Locked otherGuard(other.lock_);
    for (auto& [name, channel] : channels_) {
        Channel& target = other.channelNamed(name);
        for (Parcel& parcel : channel.backlog) {
            if (parcel.askId == 0) {
                continue;
            }
            PendingAsk ask = asks_.take(parcel.askId);
            ask.unsentIn = &target;
            // An ask that nobody waits for is still delivered, under an id that finds nothing.
            parcel.askId = ask.promise ? other.asks_.add(std::move(ask)) : 1;
            store(parcel.frames.data() + askIdOffset, parcel.askId);
        }
        target.backlog.splice(target.backlog.end(), channel.backlog);
        target.queued += std::exchange(channel.queued, {});
        for (const MessageType* type : channel.sendTypes) {
            target.noteSendType(*type);
        }
        other.lineUp(target);
    }
    state_ = State::Closed;
    successor_ = Ptr(&other);
    guard.unlock();
    if (other.state_ != State::Connecting) {
        other.unlockAndWrite(otherGuard, WriteBy::Worker);
    }
}

// Fails whatever is left. With `saysGoodbye`, what is ready is still written, and a Goodbye that
// gives the cause. Returns whether there is a writer, which will be told Closed.
inline bool Outbox::close(const Cause& cause, bool saysGoodbye) {
    Locked guard(lock_);
    if (!saysGoodbye) {
        ready_ = {};
    } else if (isSpeaking()) {
        putCredit();
        emitFrame(FrameKind::Goodbye, cause.text);
    }
    state_ = State::Closed;
    isStalled_ = false;
    const auto resumed = std::exchange(onFlowing_, {});
    const auto channels = std::exchange(channels_, {});
    const auto asks = std::exchange(asks_, {});
    const auto replies = std::exchange(replies_, {});
    opened_ = {};
    owed_.clear();
    line_.clear();
    const bool hasWriter = hasWriter_ || !ready_.empty();
    if (hasWriter) {
        unlockAndWrite(guard, WriteBy::Worker);
    } else {
        guard.unlock();
    }

    // Messages that were set aside go first, so that the news of the loss follows them.
    for (const auto& resume : resumed) {
        resume();
    }
    for (const auto& [name, channel] : channels) {
        if (channel.inFlight.sends > 0) {
            reportDeadLetters(
                *runtime_, uriOf(channel), channel.nameOfAllSends(),
                {cause.code, join({cause.text, ", and delivery was not confirmed"}), true},
                channel.inFlight.sends);
        }
        if (channel.queued.sends > 0) {
            reportDeadLetters(*runtime_, uriOf(channel), channel.nameOfAllSends(), cause,
                              channel.queued.sends);
        }
        channel.waiters.succeedAll();
    }
    asks.failAll(cause);
    return hasWriter;
}

} // namespace missive::detail
