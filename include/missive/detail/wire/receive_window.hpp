// ReceiveWindow: what one connection has yet to tell its peer of credit, debt and its own window.
//
// These are state, written with the next batch, so they cannot pile up behind a peer that does not
// read. Each change says how soon that batch is needed.
//
// Threads: one at a time, except for what CreditAccount leaves to the connection's reader.
#pragma once

#include <cstdint>
#include <utility>

#include <missive/detail/base/counted.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/wire/hello.hpp>

namespace missive::detail {

// The counts of one of the peer's channels.
class CreditAccount final : public Counted {
public:
    explicit CreditAccount(ChannelId id) noexcept : channel(id) {}

    const ChannelId channel;
    Credit received; // the reader's alone

    // These are guarded like the window.
    const Load& granted() const noexcept { return granted_.load; }
    bool isClosed() const noexcept { return isClosed_; }

private:
    friend class ReceiveWindow;

    Credit owed_; // done with, but not yet credited
    Credit granted_;
    Load debt_;
    bool hasNewDebt_ = false;
    bool isListed_ = false;
    bool isExpedited_ = false;
    bool isClosed_ = false;
};

class ReceiveWindow {
public:
    enum class Due : std::uint8_t { Never, Soon, Now };

    // The peer keeps to `window` on each channel. Our Hello has told it `connectionWindow`.
    void open(const Load& window, std::uint64_t peersFeatures,
              std::uint64_t connectionWindow) noexcept {
        plenty_ = {window.messages / 4, window.bytes / 4};
        peerKnowsDebt_ = (peersFeatures & debtFeature) != 0;
        connectionWindow_ = (peersFeatures & windowFeature) != 0 ? connectionWindow : 0;
    }

    bool hasNews() const noexcept { return !listed_.empty() || hasNewWindow_; }

    // Credit waits to share a write, unless the peer may be running out. Returning it at once
    // costs a one-way stream 26%. `unhandled` is the cost of what is still in mailboxes.
    Due returnCredit(CreditAccount& account, const Credit& done, std::uint64_t unhandled = 0) {
        if (hasEnded_ || account.isClosed_ || done.load.messages == 0) {
            return Due::Never;
        }
        account.owed_ += done;
        owedInAll_ += done.load;
        list(account);
        const bool isNarrow =
            connectionWindow_ > 0 && unhandled + costOf(owedInAll_) >= connectionWindow_ / 2;
        return std::exchange(account.isExpedited_, false) || owedInAll_.reaches(plenty_) || isNarrow
                   ? Due::Now
                   : Due::Soon;
    }

    // The peer is waiting: what is owed goes now, and so will the account's next credit.
    Due expedite(CreditAccount& account) const noexcept {
        account.isExpedited_ = true;
        return hasNews() ? Due::Now : Due::Never;
    }

    // More debt matters only beside the credit that it offsets. Less may end a sender's wait.
    Due setDebt(CreditAccount& account, const Load& debt) {
        const Load before = std::exchange(account.debt_, debt);
        if (!peerKnowsDebt_ || account.isClosed_ ||
            (debt.messages == before.messages && debt.bytes == before.bytes)) {
            return Due::Never;
        }
        account.hasNewDebt_ = true;
        list(account);
        return debt.messages < before.messages || debt.bytes < before.bytes ? Due::Now : Due::Soon;
    }

    Due resize(std::uint64_t connectionWindow) noexcept {
        if (connectionWindow_ == 0 || connectionWindow_ == connectionWindow) [[likely]] {
            return Due::Never;
        }
        connectionWindow_ = connectionWindow;
        hasNewWindow_ = true;
        return Due::Now;
    }

    // The peer is leaving: confirms what is still in a mailbox too.
    void close(CreditAccount& account) {
        Credit rest = account.received;
        rest -= account.granted_;
        rest -= account.owed_;
        returnCredit(account, rest);
        account.isClosed_ = true;
    }

    // The connection has ended, and nothing is due any more.
    void end() noexcept {
        *this = {};
        hasEnded_ = true;
    }

    // Credit goes last, or the peer would see room that is not there.
    void writeTo(FrameBuffer& out) noexcept {
        if (std::exchange(hasNewWindow_, false)) {
            out.put(FrameKind::Window, {}, connectionWindow_);
        }
        for (const Ptr<CreditAccount>& account : listed_) {
            account->isListed_ = false;
            if (std::exchange(account->hasNewDebt_, false)) {
                out.put(FrameKind::Debt, {}, account->channel, account->debt_.messages,
                        account->debt_.bytes);
            }
            if (const Credit credit = std::exchange(account->owed_, {}); credit.load.messages > 0) {
                account->granted_ += credit;
                out.put(FrameKind::Credit, {}, account->channel, credit.load.messages,
                        credit.load.bytes, credit.sends);
            }
        }
        listed_.clear();
        owedInAll_ = {};
    }

private:
    [[gnu::noinline]] void list(CreditAccount& account) {
        if (!std::exchange(account.isListed_, true)) {
            listed_.emplace_back(&account);
        }
    }

    RetryingVector<Ptr<CreditAccount>> listed_; // those with news
    Load owedInAll_;
    Load plenty_;
    std::uint64_t connectionWindow_ = 0; // 0 if the peer knows of none
    bool hasEnded_ = false;
    bool hasNewWindow_ = false;
    bool peerKnowsDebt_ = false;
};

} // namespace missive::detail
