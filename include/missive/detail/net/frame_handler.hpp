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

#include <missive/detail/base/retrying_map.hpp>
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
    ~FrameHandler() {
        flush();
        if (watches_) {
            watches_->cancelAll();
        }
    }

    void receive(Frame& frame) {
        if (frame.kind() != FrameKind::Send && frame.kind() != FrameKind::Ask) {
            flush();
        }
        switch (frame.kind()) {
        case FrameKind::Send:
        case FrameKind::Ask:
        case FrameKind::Watch:
        case FrameKind::Notice:
            onChannelFrame(frame);
            break;
        case FrameKind::Reply:
            onReply(frame);
            break;
        case FrameKind::Credit:
            onCredit(frame);
            break;
        case FrameKind::Debt:
            onDebt(frame);
            break;
        case FrameKind::Window:
            outbox_.onWindow(frame.get<std::uint64_t>());
            break;
        case FrameKind::Failure:
            onFailure(frame);
            break;
        case FrameKind::Reject:
            onReject(frame);
            break;
        case FrameKind::Open:
            onOpen(frame);
            break;
        case FrameKind::Close:
            onClose(frame);
            break;
        case FrameKind::Unwatch:
            watches().cancel(frame.get<std::uint64_t>());
            break;
        case FrameKind::Probe:
            onProbe(frame);
            break;
        default:
            violate("it sent a frame of an unexpected kind");
        }
    }

    // Call this at the end of each read.
    void flush() noexcept {
        if (latest_ != nullptr) {
            latest_->flush();
        }
    }

    // The peer is leaving, and may take all that has arrived for delivered.
    void confirmAll() {
        flush();
        for (auto& [id, channel] : channels_) {
            channel.confirmAll();
        }
    }

private:
    InChannel& switchTo(ChannelId id) {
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
        const auto [opened, isNew] = channels_.tryEmplace(
            id, make<RemoteCaller>(outbox_, id, frame.name(), peersLimit_, arrival_));
        if (!isNew || !byName_.tryEmplace(opened->second.name(), &opened->second).second) {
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

    void onChannelFrame(Frame& frame) {
        InChannel& channel = switchTo(frame.get<ChannelId>());
        const auto type = frame.get<std::uint64_t>();
        const auto askId = frame.kind() == FrameKind::Send ? 0 : frame.get<std::uint64_t>();
        channel.admit(frame);
        if (frame.kind() == FrameKind::Watch) [[unlikely]] {
            onWatch(channel, frame, askId);
        } else if (frame.kind() == FrameKind::Notice) [[unlikely]] {
            onNotice(channel, frame, askId, {Fields::toErrc(type), frame.text()});
        } else {
            channel.deliver(frame, type, askId);
        }
    }

    void onWatch(InChannel& channel, const Fields& frame, std::uint64_t id) {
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

    void onNotice(InChannel& channel, const Fields& frame, std::uint64_t id, const Cause& cause) {
        if (const Ptr<Promise> watch = outbox_.takeAsk(id).promise) {
            watch->fail(cause);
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

    void onFailure(Fields& frame) {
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

    void onDebt(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        outbox_.onDebt(id, {frame.get<std::uint64_t>(), frame.get<std::uint64_t>()});
    }

    void onReject(Fields& frame) {
        const auto id = frame.get<ChannelId>();
        const auto wireId = frame.get<std::uint64_t>();
        const Errc code = Fields::toErrc(frame.get<std::uint8_t>());
        outbox_.onReject(id, wireId, {code, frame.text()});
    }

    void onProbe(Fields& frame) {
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
