// FrameHandler: acts on the frames of an established connection.
//
// A bad message fails alone. A frame that breaks the protocol throws RpcError.
//
// Threads: the connection's reader.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/encoded_reply.hpp>
#include <missive/detail/net/in_channel.hpp>
#include <missive/detail/net/ref_text.hpp>
#include <missive/detail/net/watches.hpp>

namespace missive::detail {

class FrameHandler {
public:
    FrameHandler(const Arrival& arrival, Outbox& outbox, std::size_t peersLimit)
        : arrival_(arrival), outbox_(outbox), peersLimit_(peersLimit) {}
    FrameHandler(const FrameHandler&) = delete;
    FrameHandler& operator=(const FrameHandler&) = delete;
    [[gnu::cold]] ~FrameHandler() {
        flush();
        if (watches_) {
            watches_->cancelAll();
        }
    }

    // It is part of the reader's loop, so only the frames of a busy connection are dealt with here.
    [[gnu::always_inline]] void receive(Frame& frame) {
        if (frame.kind() == FrameKind::Send || frame.kind() == FrameKind::Ask) {
            const auto [channel, wireId, askId] = admit(frame);
            channel.deliver(frame, wireId, askId);
        } else {
            flush();
            frame.kind() == FrameKind::Reply ? onReply(frame) : onOtherFrame(frame);
        }
    }

    // Call this at the end of each read.
    void flush() noexcept {
        if (latest_ != nullptr) {
            latest_->flush();
        }
    }

    // The peer is leaving, and may take all that has arrived for delivered.
    [[gnu::cold]] void confirmAll() {
        flush();
        for (auto& [id, channel] : channels_) {
            channel.confirmAll();
        }
    }

private:
    [[gnu::noinline]] void onOtherFrame(Fields& frame) {
        switch (frame.kind()) {
        case FrameKind::Watch:
            return onWatch(frame);
        case FrameKind::Notice:
            return onNotice(frame);
        case FrameKind::Credit:
            return onCredit(frame);
        case FrameKind::Debt:
            return onDebt(frame);
        case FrameKind::Window:
            return outbox_.onWindow(frame.get<std::uint64_t>());
        case FrameKind::Failure:
            return onFailure(frame);
        case FrameKind::Reject:
            return onReject(frame);
        case FrameKind::Open:
            return onOpen(frame);
        case FrameKind::Close:
            return onClose(frame);
        case FrameKind::Unwatch:
            return watches().cancel(frame.get<std::uint64_t>());
        case FrameKind::Probe:
            return onProbe(frame);
        default:
            violate("it sent a frame of an unexpected kind");
        }
    }

    struct ChannelHeader {
        InChannel& channel;
        std::uint64_t type;
        std::uint64_t id; // of the ask or the watch
    };

    // Reads the fields that all frames on a channel begin with, and counts the frame there.
    [[gnu::always_inline]] ChannelHeader admit(Fields& frame) {
        InChannel& channel = switchTo(frame.get<ChannelId>());
        const auto type = frame.get<std::uint64_t>();
        const auto id = frame.kind() == FrameKind::Send ? 0 : frame.get<std::uint64_t>();
        channel.admit(frame);
        return {channel, type, id};
    }

    [[gnu::always_inline]] InChannel& switchTo(ChannelId id) {
        if (latest_ == nullptr || latest_->account().channel != id) {
            const auto found = channels_.find(id);
            if (found == channels_.end()) [[unlikely]] {
                violate("it used a channel that is not open");
            }
            flush();
            latest_ = &found->second;
        }
        return *latest_;
    }

    Watches& watches() {
        if (!watches_) {
            watches_ = make<Watches>(*arrival_.router, outbox_);
        }
        return *watches_;
    }

    // These need no credit, so something else must bound them.
    void checkChannels(std::size_t count) const {
        const std::size_t limit = outbox_.runtime().config.maxChannels;
        if (count >= limit) {
            throw RpcError(Errc::ConnectionLost,
                           join({"the peer has more endpoints or watches in use than maxChannels (",
                                 limit, ")"}));
        }
    }

    // One channel per endpoint, or a peer could multiply its window.
    void onOpen(Fields& frame) {
        checkChannels(channels_.size());
        const auto id = frame.get<ChannelId>();
        const auto [opened, isNew] = channels_.try_emplace(
            id, make<RemoteCaller>(outbox_, id, frame.name(), peersLimit_, arrival_));
        if (!isNew || !byName_.emplace(opened->second.name(), &opened->second).second) {
            violate("it opened a channel twice");
        }
    }

    void onClose(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        if (!switchTo(id).isFullyCredited()) {
            violate("it closed a channel that is in use");
        }
        byName_.erase(std::exchange(latest_, nullptr)->name());
        channels_.erase(id);
    }

    [[gnu::cold]] void onWatch(Fields& frame) {
        const auto [channel, zero, id] = admit(frame);
        checkChannels(std::max(watches().size(), outbox_.countHeldFor(frame.name())));
        // So that the channel can tell, later, one that has stopped from one that never was.
        channel.endpoint();
        if (const Ptr<LocalEndpoint> watched = outbox_.runtime().registry.find(channel.name())) {
            watches().add(id, *watched, frame.name());
        } else {
            watches().notify(id, frame.name(), channel.whyNoEndpoint());
        }
        channel.returnCreditAtOnce(frame);
    }

    [[gnu::cold]] void onNotice(Fields& frame) {
        const auto [channel, code, id] = admit(frame);
        if (const Ptr<Promise> watch = outbox_.takeAsk(id).promise) {
            watch->fail({Fields::toErrc(code), frame.text()});
        }
        channel.returnCreditAtOnce(frame);
    }

    void onReply(Frame& frame) {
        const PendingAsk ask = outbox_.takeAsk(frame.get<std::uint64_t>());
        if (!ask.promise) {
            return; // it timed out, or was aborted
        }
        const RpcEnvConfig& config = outbox_.runtime().config;
        if (ask.decodeReply == nullptr || frame.tailSize() > config.maxMessageBytes) [[unlikely]] {
            ask.promise->fail({Errc::ConnectionLost, "the peer broke the protocol", true});
            violate("it sent a reply that is too large, or to a watch");
        }
        EncodedReply::deliver(frame, ask, arrival_);
    }

    [[gnu::cold]] void onFailure(Fields& frame) {
        const auto id = frame.get<std::uint64_t>();
        const Errc code = Fields::toErrc(frame.get<std::uint8_t>());
        const bool mayHaveRun = frame.get<std::uint8_t>() != 0;
        if (const PendingAsk ask = outbox_.takeAsk(id); ask.promise) {
            ask.promise->fail({code, frame.text(), mayHaveRun});
        }
    }

    void onCredit(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        outbox_.onCredit(id, {{frame.get<std::uint64_t>(), frame.get<std::uint64_t>()},
                              frame.get<std::uint64_t>()});
    }

    [[gnu::cold]] void onDebt(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        outbox_.onDebt(id, {frame.get<std::uint64_t>(), frame.get<std::uint64_t>()});
    }

    [[gnu::cold]] void onReject(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        const auto wireId = frame.get<std::uint64_t>();
        const Errc code = Fields::toErrc(frame.get<std::uint8_t>());
        outbox_.onReject(id, wireId, {code, frame.text()});
    }

    [[gnu::cold]] void onProbe(Fields& frame) {
        const auto origin = frame.get<std::uint64_t>();
        const auto claimed = frame.get<std::uint64_t>();
        const auto budget = std::min(frame.get<std::uint32_t>(), Probe::fullBudget);
        const std::string name = frame.name();
        // A sender that is held back needs its credit now, to know how full the channel really is.
        if (const auto found = byName_.find(name); found != byName_.end()) {
            outbox_.responder().expediteCredit(found->second->account());
        }
        const MailboxLimits& limits = outbox_.runtime().limits;
        // Limited as an integer, which also covers NaN and leaves the numbers of 0.1.0 as they are.
        const auto most = std::bit_cast<std::uint64_t>(limits.maximum.fractionOf(limits.capacity));
        const auto fill = std::bit_cast<double>(std::min(claimed, most));
        if (const Ptr<LocalEndpoint> endpoint = outbox_.runtime().registry.find(name)) {
            endpoint->probe({outbox_.peer().id | peerBit, fill, budget, origin});
        }
    }

    Arrival arrival_;
    Outbox& outbox_;
    std::size_t peersLimit_;
    RetryingMap<ChannelId, InChannel> channels_;
    RetryingMap<std::string_view, InChannel*> byName_;
    InChannel* latest_ = nullptr; // the only one that may have frames to flush
    Ptr<Watches> watches_;
};

} // namespace missive::detail
