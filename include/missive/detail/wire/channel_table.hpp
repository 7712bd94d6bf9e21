// ChannelTable: the out-channels of one connection, by name and by number. A SendQueue owns it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/wire/out_channel.hpp>

namespace missive::detail {

class ChannelTable {
public:
    const RetryingMap<std::string, OutChannel>& all() const noexcept { return byName_; }
    RetryingMap<std::string, OutChannel>& all() noexcept { return byName_; }

    [[gnu::noinline]] OutChannel& findOrAdd(const std::string& name) {
        auto& [key, channel] = *retrying([&] { return byName_.try_emplace(name).first; });
        channel.name = key;
        return channel;
    }

    OutChannel* find(ChannelId id) const noexcept {
        const auto found = byId_.find(id);
        return found != byId_.end() ? found->second : nullptr;
    }

    Credit queuedFor(std::string_view name) const noexcept {
        const auto found = byName_.find(name);
        return found != byName_.end() ? found->second.queued : Credit();
    }

    // A peer decides how many notices it gets, and to which names, so they count against it.
    std::uint64_t costOfNotices() const noexcept { return costOfNotices_; }
    void addNotice(OutChannel& channel) noexcept {
        ++channel.notices;
        costOfNotices_ += costOfNamed(channel.name);
    }
    // Credit does not say what it is for, but no more notices can be left than frames.
    void limitNotices(OutChannel& channel) noexcept {
        const std::uint64_t frames = channel.inFlight.load.messages + channel.queued.load.messages;
        if (channel.notices > frames) {
            costOfNotices_ -=
                (std::exchange(channel.notices, frames) - frames) * costOfNamed(channel.name);
        }
    }

    // Gives the channel its number, and tells the peer.
    [[gnu::noinline]] void open(OutChannel& channel, FrameBuffer& out) {
        do {
            lastId_ = lastId_ % highestId + 1;
        } while (!byId_.emplace(lastId_, &channel).second);
        channel.id = lastId_;
        out.put(FrameKind::Open, channel.name, channel.id);
    }

    // A few idle ones are kept, since a ref that comes in every message would otherwise reopen its
    // own each time. `out` is null once nothing more may be written.
    [[gnu::noinline]] void reclaimIfIdle(OutChannel& channel, FrameBuffer* out) noexcept {
        constexpr std::size_t kept = 64;
        if (byName_.size() > kept && channel.isIdle()) {
            if (byId_.erase(channel.id) > 0 && out != nullptr) {
                out->put(FrameKind::Close, {}, channel.id);
            }
            byName_.erase(byName_.find(channel.name));
        }
    }

    // What the chunks of a reply give for a channel: 0, or a number that no channel ever gets.
    static ChannelId idOfReply(unsigned transfer) noexcept { return ChannelId{0} - transfer; }

private:
    static constexpr ChannelId highestId = std::numeric_limits<ChannelId>::max() - mostTransfers;

    RetryingMap<std::string, OutChannel> byName_;
    RetryingMap<ChannelId, OutChannel*> byId_;
    std::uint64_t costOfNotices_ = 0;
    ChannelId lastId_ = noChannel;
};

} // namespace missive::detail
