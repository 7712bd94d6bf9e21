// missive within one process.
#include <cstddef>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "driving.hpp"
#include "harness/program.hpp"

namespace bench {
namespace {

struct Link {
    RefTo<Token> next;
};

struct Relay : EndpointOf<Token, Link> {
    explicit Relay(Batch* shared) : batch(shared) {}

    void receive(Link link) { next = std::move(link.next); }
    void receive(Token token) const {
        if (batch->advance(token)) {
            next.send(token);
        }
    }

    Batch* batch;
    RefTo<Token> next;
};

// --endpoints relays form so many rings of equal size.
template <Count ringCount>
void rings(const Options& options) {
    auto env = makeDefaultEnv(options);
    Batch batch(options);
    std::vector<RefTo<Token, Link>> relays(options.endpoints);
    for (auto& relay : relays) {
        relay = env.spawn<Relay>(&batch);
    }
    const std::size_t size = relays.size() / ringCount;
    for (std::size_t i = 0; i < relays.size(); ++i) {
        relays[i].send(Link{relays[i - (i % size) + ((i + 1) % size)]});
    }
    measure(batch, [&] {
        for (Count token = 0, tokens = batch.window(); token < tokens; ++token) {
            relays[token * options.endpoints / tokens].send(Token{.index = token});
        }
    });
}

void stream(const Options& options) {
    auto env = makeDefaultEnv(options);
    const auto sink = env.spawn<Sink<Numbers>>();
    measureStream<Numbers>(options, sink, [&](const Numbers& message) { sink.send(message); });
}

struct Burster : EndpointOf<Start> {
    Burster(Batch* shared, Count number, RefTo<Collect, Numbers> target)
        : batch(shared), sender(number), sink(std::move(target)) {}

    void receive(Start /*start*/) {
        const Count sent = batch->sendShare(
            sender, [this](Pair pair) { sink.send(Numbers{.a = pair.a, .b = pair.b}); });
        sink.ask(Collect{}).then(
            [this, sent](missive::Result<Count> sum) { batch->settle(*sum, sent); });
    }

    static void onError(const std::exception_ptr& error) { fail(error); }

    Batch* batch;
    Count sender;
    RefTo<Collect, Numbers> sink;
};

void burst(const Options& options) {
    auto env = makeDefaultEnv(options);
    Batch batch(options);
    const auto sink = env.spawn<Sink<Numbers>>();
    std::vector<RefTo<Start>> bursters(options.senders);
    for (Count sender = 0; sender < options.senders; ++sender) {
        bursters[sender] = env.spawn<Burster>(&batch, sender, sink);
    }
    measure(batch, [&] {
        for (const auto& burster : bursters) {
            burster.send(Start{});
        }
    });
}

// Answers no ask until it holds a whole batch of them.
struct Hoarder : EndpointOf<Add> {
    explicit Hoarder(Count asks) : batchSize(asks) {}

    void receiveAndReply(Add add, missive::RpcCallContext<Count> call) {
        held.emplace_back(std::move(call), answerTo(add));
        if (std::ssize(held) == batchSize) {
            for (auto& [waiting, reply] : std::exchange(held, {})) {
                waiting.reply(reply);
            }
        }
    }

    Count batchSize;
    std::vector<std::pair<missive::RpcCallContext<Count>, Count>> held;
};

void pending(const Options& given) {
    Options options = given;
    options.count = options.inFlight;
    auto env = makeDefaultEnv(options);
    Asks<Add> asks(options, {env.spawn<Hoarder>(options.count)});
    ByThen::run(env, asks);
}

struct Idler : EndpointOf<Add> {
    Idler(Batch* shared, Count number) : batch(shared), index(number) {}

    void onStart() const { batch->settle(answer(pairFor(index)), 1); }
    static Count receive(Add add) { return answerTo(add); }

    Batch* batch;
    Count index;
};

void spawn(const Options& options) {
    auto env = makeDefaultEnv(options);
    Batch batch(options);
    std::vector<RefTo<Add>> idlers(options.count);
    measure(batch, [&] {
        idlers.resize(batch.count());
        for (Count index = 0, count = batch.count(); index < count; ++index) {
            idlers[index] = env.spawn<Idler>(&batch, index);
        }
    });
}

void idle(const Options& options) {
    auto env = makeDefaultEnv(options);
    const auto adder = env.spawn<Adder<Add>>();
    Add add;
    measureIdle(options, [&](Pair pair) { return adder.askSync(renumber(add, pair)); });
}

struct Witness : EndpointOf<Collect, Pair> {
    explicit Witness(Batch* shared) : batch(shared) {}

    void receive(Pair pair) const { batch->complete(answer(pair)); }
    static Count receive(Collect /*collect*/) { return 0; }

    Batch* batch;
};

struct SendThenBlock {
    using Reply = void;
};

struct Blocker : EndpointOf<SendThenBlock> {
    Blocker(Batch* shared, RefTo<Pair> target) : batch(shared), witness(std::move(target)) {}

    void receive(SendThenBlock /*order*/) const {
        witness.send(batch->next());
        std::this_thread::sleep_for(blockingTime);
    }

    Batch* batch;
    RefTo<Pair> witness;
};

void sendThenBlock(const Options& options) {
    auto env = makeDefaultEnv(options);
    Batch batch(options);
    const auto witness = env.spawn<Witness>(&batch);
    const auto blocker = env.spawn<Blocker>(&batch, witness);
    measure(batch, [&] {
        for (Count left = batch.count(); left > 0; --left) {
            blocker.askSync(SendThenBlock{});
            witness.askSync(Collect{}); // one thread at a time may use the batch
        }
    });
}

} // namespace

Workloads workloads() {
    return {
        {"ring", {rings<1>}},
        {"two-rings", {rings<2>}},
        {"stream", {stream}},
        {"burst", {burst}},
        {"ask", {askLocally<makeDefaultEnv, ByThen>}},
        {"ask-await", {askLocally<makeDefaultEnv, ByAwait>}},
        {"ask-sync", {askLocally<makeDefaultEnv, ByAskSync>}},
        {"pending", {pending}},
        {"spawn", {spawn}},
        {"idle", {idle}},
        {"send-then-block", {sendThenBlock}},
    };
}

} // namespace bench
