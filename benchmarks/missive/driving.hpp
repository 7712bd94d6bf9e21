// The ways of driving messages at refs, whether those are local or remote.
#pragma once

#include <cstddef>
#include <exception>
#include <utility>
#include <vector>

#include <missive/missive.hpp>

#include "endpoints.hpp"
#include "harness/measure.hpp"
#include "harness/scenarios.hpp"

namespace bench {

// The defaults, but for what the command line asks for.
inline missive::RpcEnvConfig configFor(const Options& options) {
    missive::RpcEnvConfig config;
    if (options.threads > 0) {
        config.threads = options.threads;
    }
    if (options.serve) {
        config.port = 0;
        config.bindAddress = options.host;
        config.allowInsecure = options.host != Options().host;
    }
    return config;
}

inline missive::RpcEnv makeDefaultEnv(const Options& options) {
    return missive::RpcEnv(configFor(options));
}

// A batch of asks, dealt to the targets in turn.
template <class M>
class Asks {
public:
    Asks(const Options& options, std::vector<RefTo<M>> targets)
        : message_(sampleOf<M>(options)), targets_(std::move(targets)),
          batch_(options, message_.digest()) {}

    Batch& batch() { return batch_; }
    const M& nextMessage() { return renumber(message_, batch_.next()); }
    const RefTo<M>& nextTarget() {
        turn_ = turn_ + 1 < targets_.size() ? turn_ + 1 : 0;
        return targets_[turn_];
    }

private:
    M message_;
    std::vector<RefTo<M>> targets_;
    std::size_t turn_ = 0;
    Batch batch_;
};

// An endpoint that asks, and asks again from each reply's callback.
template <class M>
struct ThenAsker : EndpointOf<Start> {
    explicit ThenAsker(Asks<M>* shared) : asks(shared) {}

    void receive(Start /*start*/) {
        for (Count left = asks->batch().window(); left > 0; --left) {
            askNext();
        }
    }

    void askNext() {
        asks->nextTarget().ask(asks->nextMessage()).then([this](missive::Result<Count> reply) {
            if (asks->batch().complete(*reply)) {
                askNext();
            }
        });
    }

    static void onError(const std::exception_ptr& error) { fail(error); }

    Asks<M>* asks;
};

// An endpoint whose coroutine handler awaits one ask after another.
template <class M>
struct AwaitAsker : EndpointOf<Start> {
    explicit AwaitAsker(Asks<M>* shared) : asks(shared) {}

    missive::Task<void> receive(Start /*start*/) {
        for (bool more = true; more;) {
            const Count reply = co_await asks->nextTarget().ask(asks->nextMessage());
            more = asks->batch().complete(reply);
        }
    }

    static void onError(const std::exception_ptr& error) { fail(error); }

    Asks<M>* asks;
};

template <template <class> class Asker>
struct FromEndpoint {
    template <class M>
    static void run(auto& env, Asks<M>& asks) {
        const auto asker = env.template spawn<Asker<M>>(&asks);
        measure(asks.batch(), [&] { asker.send(Start{}); });
    }
};

using ByThen = FromEndpoint<ThenAsker>;
using ByAwait = FromEndpoint<AwaitAsker>;

struct ByAskSync {
    static void run(auto& /*env*/, auto& asks) {
        measure(asks.batch(), [&] {
            while (asks.batch().complete(asks.nextTarget().askSync(asks.nextMessage()))) {
            }
        });
    }
};

template <auto makeEnv, class Way>
void askLocally(const Options& options) {
    auto env = makeEnv(options);
    std::vector<RefTo<Add>> adders(options.endpoints);
    for (auto& adder : adders) {
        adder = env.template spawn<Adder<Add>>(options.work);
    }
    Asks<Add> asks(options, std::move(adders));
    Way::run(env, asks);
}

// Plain threads stream through one ref. `send` is given each thread's own message.
template <class M>
void measureStream(const Options& options, const auto& sink, auto send) {
    const M sample = sampleOf<M>(options);
    Batch batch(options, sample.digest());
    measure(batch, [&] {
        onSenderThreads(options, [&](Count sender) {
            M message = sample;
            const Count sent =
                batch.sendShare(sender, [&](Pair pair) { send(renumber(message, pair)); });
            batch.settle(sink.askSync(Collect{}), sent);
        });
    });
}

} // namespace bench
