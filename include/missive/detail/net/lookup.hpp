// Lookup: one search for an endpoint, from its first ask of the verifier to its last.
//
// Threads: whichever completes its current step. That step's promise owns it.
#pragma once

#include <algorithm>
#include <chrono>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/lookup.hpp>
#include <missive/detail/base/backoff.hpp>
#include <missive/detail/net/verifier.hpp>

namespace missive::detail {

class Lookup : public Counted {
public:
    [[gnu::cold]] Lookup(Router& router, std::span<const EncoderRow> encoders,
                         const LookupOptions& options, PendingLookup pending)
        : router_(&router), encoders_(encoders), result_(std::move(pending.result)),
          cancellation_(std::move(pending.cancellation)), found_(pending.found),
          wanted_(result_->target().identity()), keepTrying_(options.keepTrying),
          timeout_(options.timeout.value_or(router.runtime().config.lookupTimeout)),
          deadline_(saturatingAdd(now(), timeout_)) {}

    [[gnu::cold]] void attempt() {
        if (result_->target().isLocal()) {
            const Runtime& runtime = router_->runtime();
            runtime.isStopping()
                ? retryOrFail(Errc::EnvStopped, Cause::envStopped().text)
                : conclude(static_cast<bool>(runtime.registry.findOpen(wanted_.name)),
                           runtime.self);
            return;
        }
        const Ptr<Target> verifier = targetFor(*router_, {wanted_.owner, std::string(verifierName)},
                                               encodersFor<OwnBytes>(VerifierApi()));
        const Timeout timeLeft{deadline_ - now(), "lookupTimeout"};
        follow(startAsk(*verifier, 0, CheckExistence{wanted_.name}, &timeLeft), &Lookup::onAnswer);
    }

private:
    [[gnu::cold]] void follow(const Ptr<Promise>& step, void (Lookup::*next)(Promise&)) {
        cancellation_->track(step);
        step->whenSettled([self = Ptr(this), next](Promise& settled) {
            if (!self->cancellation_->isCancelled() &&
                ranOutOfMemory([&] { (*self.*next)(settled); })) {
                self->fail(Errc::Overloaded, outOfMemory(Errc::Overloaded).what());
            }
        });
    }

    TimePoint now() const noexcept { return router_->runtime().driver->now(); }

    [[gnu::cold]] void onAnswer(Promise& ask) {
        const Result<Existence> answer = takeResult<Existence>(ask);
        if (answer) {
            conclude(answer->exists, ask.target().peer());
        } else if (answer.error().code() == Errc::Timeout) {
            timeOut();
        } else {
            retryOrFail(answer.error().code(), answer.error().cause());
        }
    }

    [[gnu::cold]] void conclude(bool exists, const Peer& owner) {
        if (exists) {
            wanted_.owner.id = owner.id;
            found_(*result_, targetFor(*router_, wanted_, encoders_));
        } else {
            retryOrFail(Errc::EndpointNotFound, "no endpoint has that name");
        }
    }

    [[gnu::cold]] void retryOrFail(Errc code, std::string cause) {
        const bool mayPass = code == Errc::EndpointNotFound || code == Errc::Unreachable ||
                             code == Errc::ConnectionLost ||
                             (code == Errc::EnvStopped && !router_->runtime().isStopping());
        if (!keepTrying_ || !mayPass) {
            fail(code, cause);
            return;
        }
        lastCause_ = std::move(cause);
        follow(result_->target().dispatcher().delayUntil(
                   result_->target(), std::min(deadline_, now() + backoff_.next())),
               &Lookup::onPauseEnded);
    }

    [[gnu::cold]] void onPauseEnded(Promise& pause) {
        if (pause.error()) {
            fail(Errc::EnvStopped, Cause::envStopped().text);
        } else {
            now() < deadline_ ? attempt() : timeOut();
        }
    }

    [[gnu::cold]] void timeOut() {
        fail(Errc::Timeout, join({"no success within ", timeout_, " (lookupTimeout)",
                                  lastCause_.empty() ? "" : "; last time, ", lastCause_}));
    }

    [[gnu::cold]] void fail(Errc code, std::string_view cause) {
        result_->failWith({code, join({"looking up ", wanted_.uri(), " failed"}), cause, false});
    }

    Ptr<Router> router_;
    std::span<const EncoderRow> encoders_;
    Ptr<Promise> result_;
    Ptr<Cancellation> cancellation_;
    PendingLookup::Found found_;
    Identity wanted_;
    bool keepTrying_;
    Duration timeout_;
    TimePoint deadline_;
    Backoff backoff_{std::chrono::milliseconds(4), std::chrono::milliseconds(250)};
    std::string lastCause_;
};

} // namespace missive::detail
