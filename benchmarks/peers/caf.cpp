// The C++ Actor Framework on the in-process workloads: event-based actors on its default
// work-stealing scheduler.
#include <chrono>
#include <cstddef>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include <caf/all.hpp>

#include "harness/measure.hpp"
#include "harness/program.hpp"
#include "harness/scenarios.hpp"

namespace bench {
namespace {

using Self = caf::event_based_actor;
using Collect = caf::get_atom;
using Start = caf::ok_atom;

constexpr std::chrono::seconds timeout{120}; // missive's default

struct Config : caf::actor_system_config {
    explicit Config(const Options& options) {
        if (options.threads > 0) {
            set("scheduler.max-threads", options.threads);
        }
    }
};

struct System {
    explicit System(const Options& options) : config(options) {}

    Count askSync(const caf::actor& target, const auto&... message) {
        Count reply = 0;
        caller->request(target, timeout, message...)
            .receive(
                [&](Count value) { reply = value; },
                [&](const caf::error& error) { throw std::runtime_error(actors.render(error)); });
        return reply;
    }

    Config config;
    caf::actor_system actors{config};
    caf::scoped_actor caller{actors};
};

caf::behavior adder() {
    return {[](Count a, Count b) { return answer({a, b}); }};
}

struct SinkState {
    Count sum = 0;
};

caf::behavior sink(caf::stateful_actor<SinkState>* self) {
    Count& sum = self->state.sum;
    return {[&sum](Count a, Count b) { sum += answer({a, b}); },
            [&sum](Collect) { return std::exchange(sum, 0); }};
}

caf::behavior relay(Self* self, Batch* batch) {
    return {[=](const caf::actor& next) {
        self->become([=](Count index, Count sum) {
            if (Token token{index, sum}; batch->advance(token)) {
                self->send(next, token.index, token.sum);
            }
        });
    }};
}

void ring(const Options& options) {
    System system(options);
    Batch batch(options);
    std::vector<caf::actor> relays(options.endpoints);
    for (caf::actor& each : relays) {
        each = system.actors.spawn(relay, &batch);
    }
    for (std::size_t i = 0; i < relays.size(); ++i) {
        caf::anon_send(relays[i], relays[(i + 1) % relays.size()]);
    }
    measure(batch, [&] {
        for (Count token = 0, tokens = batch.window(); token < tokens; ++token) {
            caf::anon_send(relays[token * options.endpoints / tokens], token, Count{0});
        }
    });
}

void stream(const Options& options) {
    System system(options);
    Batch batch(options);
    const caf::actor target = system.actors.spawn(sink);
    measure(batch, [&] {
        onSenderThreads(options, [&](Count sender) {
            batch.sendShare(sender, [&](Pair pair) { caf::anon_send(target, pair.a, pair.b); });
        });
        batch.settle(system.askSync(target, Collect::value), batch.count());
    });
}

caf::behavior burster(Self* self, Batch* batch, const caf::actor& target) {
    return {[=](Count sender) {
        const Count sent =
            batch->sendShare(sender, [&](Pair pair) { self->send(target, pair.a, pair.b); });
        self->request(target, timeout, Collect::value).then([=](Count sum) {
            batch->settle(sum, sent);
        });
    }};
}

void burst(const Options& options) {
    System system(options);
    Batch batch(options);
    const caf::actor target = system.actors.spawn(sink);
    std::vector<caf::actor> bursters(options.senders);
    for (caf::actor& each : bursters) {
        each = system.actors.spawn(burster, &batch, target);
    }
    measure(batch, [&] {
        for (Count sender = 0; sender < options.senders; ++sender) {
            caf::anon_send(bursters[sender], sender);
        }
    });
}

void askNext(Self* self, Batch* batch, const caf::actor* target) {
    const Pair pair = batch->next();
    self->request(*target, timeout, pair.a, pair.b).then([=](Count reply) {
        if (batch->complete(reply)) {
            askNext(self, batch, target);
        }
    });
}

void ask(const Options& options) {
    System system(options);
    Batch batch(options);
    const caf::actor target = system.actors.spawn(adder);
    const caf::actor asker = system.actors.spawn([&](Self* self) -> caf::behavior {
        return {[&, self](Start) {
            for (Count left = batch.window(); left > 0; --left) {
                askNext(self, &batch, &target);
            }
        }};
    });
    measure(batch, [&] { caf::anon_send(asker, Start::value); });
}

void askSync(const Options& options) {
    System system(options);
    Batch batch(options);
    const caf::actor target = system.actors.spawn(adder);
    measure(batch, [&] {
        for (bool more = true; more;) {
            const Pair pair = batch.next();
            more = batch.complete(system.askSync(target, pair.a, pair.b));
        }
    });
}

caf::behavior idler(Count index, Batch* batch) {
    batch->settle(answer(pairFor(index)), 1);
    return adder();
}

void spawn(const Options& options) {
    System system(options);
    Batch batch(options);
    std::vector<caf::actor> idlers(options.count);
    measure(batch, [&] {
        idlers.resize(batch.count());
        for (Count index = 0, count = batch.count(); index < count; ++index) {
            idlers[index] = system.actors.spawn(idler, index, &batch);
        }
    });
}

void idle(const Options& options) {
    System system(options);
    const caf::actor target = system.actors.spawn(adder);
    measureIdle(options, [&](Pair pair) { return system.askSync(target, pair.a, pair.b); });
}

void sendThenBlock(const Options& options) {
    System system(options);
    Batch batch(options);
    const caf::actor witness = system.actors.spawn([&]() -> caf::behavior {
        return {[&](Count a, Count b) { batch.complete(answer({a, b})); },
                [](Collect) { return Count{0}; }};
    });
    const caf::actor blocker = system.actors.spawn([&](Self* self) -> caf::behavior {
        return {[&, self](Start) {
            const Pair pair = batch.next();
            self->send(witness, pair.a, pair.b);
            std::this_thread::sleep_for(blockingTime);
            return Count{0};
        }};
    });
    measure(batch, [&] {
        for (Count left = batch.count(); left > 0; --left) {
            system.askSync(blocker, Start::value);
            system.askSync(witness, Collect::value);
        }
    });
}

} // namespace

Workloads workloads() {
    return {{"ring", {ring}},        {"stream", {stream}},
            {"burst", {burst}},      {"ask", {ask}},
            {"ask-sync", {askSync}}, {"spawn", {spawn}},
            {"idle", {idle}},        {"send-then-block", {sendThenBlock}}};
}

} // namespace bench
