// Looking an endpoint up: every listening env has an `endpoint-verifier`, which says whether a
// name exists.
#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <missive/api/lookup.hpp>
#include <missive/api/options.hpp>
#include <missive/detail/base/allocation.hpp>
#include <missive/detail/net/ref_text.hpp>

namespace missive::detail {

inline constexpr std::string_view verifierName = "endpoint-verifier";

struct Existence {
    bool exists = false;

    void writeBytes(ByteBuffer& out) const { store(out.extend(1), exists); }
    void readBytes(Bytes in) {
        if (in.size() != 1) {
            throw std::invalid_argument("it is not one byte long");
        }
        exists = in[0] != std::byte{0};
    }
};

struct CheckExistence {
    static constexpr auto wireName = "missive.CheckExistence";
    using Reply = Existence;
    std::string name;

    void writeBytes(ByteBuffer& out) const { out.append(name); }
    void readBytes(Bytes in) { name = asText(in); }
};

using VerifierApi = Protocol<CheckExistence>;

class Verifier : public RpcEndpoint<VerifierApi> {
public:
    explicit Verifier(Runtime& runtime) : runtime_(runtime) {}

    Existence receive(const CheckExistence& check) const {
        return {static_cast<bool>(runtime_.registry.find(check.name))};
    }

    static void setUp(Runtime& runtime) {
        launch<Verifier>(
            runtime,
            {.name = std::string(verifierName), .decoders = &decodersFor<OwnBytes>(VerifierApi())},
            runtime);
    }

private:
    Runtime& runtime_;
};

// One lookup, from its first ask to its last.
class Lookup : public std::enable_shared_from_this<Lookup> {
public:
    Lookup(Router& router, std::span<const EncoderRow> encoders, const LookupOptions& options,
           PendingLookup pending)
        : router_(&router), encoders_(encoders), result_(std::move(pending.result)),
          cancellation_(std::move(pending.cancellation)), found_(pending.found),
          wanted_(result_->target().identity()), keepTrying_(options.keepTrying),
          timeout_(options.timeout.value_or(router.runtime().config.lookupTimeout)),
          deadline_(saturatingAdd(now(), timeout_)) {}

    void attempt() {
        if (result_->target().isLocal()) {
            const Runtime& runtime = router_->runtime();
            runtime.isStopping()
                ? retryOrFail(Errc::EnvStopped, Cause::envStopped().text)
                : conclude(static_cast<bool>(runtime.registry.find(wanted_.name)), runtime.self);
            return;
        }
        const Ptr<Target> verifier = targetFor(*router_, {wanted_.owner, std::string(verifierName)},
                                               encodersFor<OwnBytes>(VerifierApi()));
        const Timeout timeLeft{deadline_ - now(), "lookupTimeout"};
        follow(startAsk(*verifier, 0, CheckExistence{wanted_.name}, &timeLeft), &Lookup::onAnswer);
    }

private:
    void follow(const Ptr<Promise>& step, void (Lookup::*next)(Promise&)) {
        cancellation_->track(step);
        step->whenSettled([self = shared_from_this(), next](Promise& settled) {
            if (!self->cancellation_->isCancelled() &&
                ranOutOfMemory([&] { (*self.*next)(settled); })) {
                self->fail(Errc::Overloaded, outOfMemory(Errc::Overloaded).what());
            }
        });
    }

    TimePoint now() const noexcept { return router_->runtime().driver->now(); }

    void onAnswer(Promise& ask) {
        const Result<Existence> answer = takeResult<Existence>(ask);
        if (answer) {
            conclude(answer->exists, ask.target().peer());
        } else if (answer.error().code() == Errc::Timeout) {
            timeOut();
        } else {
            retryOrFail(answer.error().code(), answer.error().cause());
        }
    }

    void conclude(bool exists, const Peer& owner) {
        if (exists) {
            wanted_.owner.id = owner.id;
            found_(*result_, targetFor(*router_, wanted_, encoders_));
        } else {
            retryOrFail(Errc::EndpointNotFound, "no endpoint has that name");
        }
    }

    void retryOrFail(Errc code, std::string cause) {
        const bool mayPass = code == Errc::EndpointNotFound || code == Errc::Unreachable ||
                             code == Errc::ConnectionLost ||
                             (code == Errc::EnvStopped && !router_->runtime().isStopping());
        if (!keepTrying_ || !mayPass) {
            fail(code, cause);
            return;
        }
        lastCause_ = std::move(cause);
        pause_ = std::min<Duration>(2 * pause_, std::chrono::milliseconds(250));
        follow(delayUntil(result_->target(), std::min(deadline_, now() + pause_)),
               &Lookup::onPauseEnded);
    }

    void onPauseEnded(Promise& pause) {
        if (pause.error()) {
            fail(Errc::EnvStopped, Cause::envStopped().text);
        } else {
            now() < deadline_ ? attempt() : timeOut();
        }
    }

    void timeOut() {
        fail(Errc::Timeout, join({"no success within ", timeout_, " (lookupTimeout)",
                                  lastCause_.empty() ? "" : "; last time, ", lastCause_}));
    }

    void fail(Errc code, std::string_view cause) {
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
    Duration pause_ = std::chrono::milliseconds(2);
    std::string lastCause_;
};

} // namespace missive::detail
