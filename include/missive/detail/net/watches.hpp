// Watches: what one peer watches in this env.
//
// The notice goes through the channel of the watcher, so it follows every message to that endpoint.
//
// Threads: any.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include <missive/detail/base/allocation.hpp>
#include <missive/detail/base/retrying_containers.hpp>
#include <missive/detail/net/router.hpp>

namespace missive::detail {

class Watches final : public Counted {
public:
    Watches(Router& router, Outbox& outbox) : router_(&router), outbox_(&outbox) {}

    std::size_t size() {
        const Locked guard(lock_);
        return active_.size();
    }

    [[gnu::cold]] void add(std::uint64_t id, LocalEndpoint& watched, const std::string& watcher) {
        const auto end = make<Promise>(watched, Purpose::Stop);
        if (const Locked guard(lock_); !active_.emplace(id, end).second) {
            violate("it used the id of a watch twice");
        }
        watched.awaitStop(*end, watcher);
        outbox_->responder().addRecord(costOfNamed(watcher));
        end->whenSettled(
            [self = Ptr(this), id, watcher = Retrying<std::string>(watcher)](const Promise& ended) {
                self->outbox_->responder().removeRecord(costOfNamed(watcher));
                if (self->take(id)) {
                    Cause cause = static_cast<LocalEndpoint&>(ended.target()).whyGone();
                    cause.code = ended.error().value().code();
                    self->notify(id, watcher, cause);
                }
            });
    }

    [[gnu::cold]] void notify(std::uint64_t id, const std::string& watcher, const Cause& cause) {
        router_->afterDials(
            outbox_->peer(), watcher,
            [outbox = outbox_, id, watcher = Retrying<std::string>(watcher), cause] {
                Outgoing mail{makeFrame(FrameKind::Notice, cause.text, noChannel,
                                        static_cast<std::uint64_t>(cause.code), id)};
                OutChannel* const channel = outbox->attach(watcher);
                if (outbox->submit(channel, mail).needsWriter) {
                    outbox->queue().startWriter(WriteBy::Worker);
                }
                outbox->detach(channel);
            });
    }

    [[gnu::cold]] void cancel(std::uint64_t id) {
        if (const Ptr<Promise> end = take(id)) {
            end->giveUp({Errc::Aborted, {}});
        }
    }

    [[gnu::cold]] void cancelAll() {
        Locked guard(lock_);
        const auto all = std::exchange(active_, {});
        guard.unlock();
        for (const auto& [id, end] : all) {
            end->giveUp({Errc::Aborted, {}});
        }
    }

private:
    Ptr<Promise> take(std::uint64_t id) {
        const Locked guard(lock_);
        const auto node = active_.extract(id);
        return node ? std::move(node.mapped()) : nullptr;
    }

    Ptr<Router> router_;
    Ptr<Outbox> outbox_;
    SpinLock lock_; // guards active_
    RetryingMap<std::uint64_t, Ptr<Promise>> active_;
};

} // namespace missive::detail
