// A peer is its id, and a ref reaches only its owner.
#include "support/machine.hpp"

namespace simulated_identity_test {
using namespace support;
using namespace support::simulated;

std::vector<int> between(std::vector<int> numbers, int first, int count) {
    std::erase_if(numbers, [&](int number) { return number < first || number >= first + count; });
    for (int& number : numbers) {
        number -= first;
    }
    return numbers;
}

TEST_CASE("envs that dial each other at once, by several names, keep order and connect once") {
    constexpr int count = 12;
    for (const std::uint64_t seed : simSeeds(150)) {
        Simulator sim({.seed = seed, .latency = seed % 2 == 0 ? 3us : 100us});
        INFO(sim);
        const Machine a(sim, "a");
        const Machine b(sim, "b");
        sim.alias("a.example", a);
        sim.alias("b.example", b);
        sim.alias("10.0.0.2", b);
        std::vector<ServiceRef> refs{a.refAt("b"), b.refAt("a")};
        if (seed % 3 != 0) {
            refs.insert(refs.end(),
                        {a.refAt("B.Example"), b.refAt("a.example"), a.refAt("10.0.0.2")});
        }
        const auto lookup = b->asyncSetupEndpointRef<ServiceApi>(a->address(), "actor");
        std::vector<int> sent(refs.size());
        std::vector<Future<std::string>> asks;
        while (std::ranges::min(sent) < count) {
            if (const std::size_t which = sim.random(refs.size()); sent[which] < count) {
                const int number = static_cast<int>(which) * count + sent[which]++;
                sim.random(3) == 0 ? asks.push_back(refs[which].ask(Echo{.number = number}))
                                   : refs[which].send(Note{.number = number});
                sim.advance(std::chrono::microseconds(sim.random(2) * sim.random(40)));
            }
        }
        sim.advance(1s);

        CHECK(static_cast<bool>(lookup.result()));
        CHECK(std::ranges::all_of(asks, [](auto& ask) { return static_cast<bool>(ask.result()); }));
        for (int which = 0; which < std::ssize(refs); ++which) {
            CHECK(between((which % 2 == 0 ? b : a).numbers, which * count, count) == upTo(count));
        }
        for (const Machine* machine : {&a, &b}) {
            CHECK(machine->events == "+");
            CHECK(machine->deadLetters.empty());
            CHECK((*machine)->metrics().connections == 1);
        }
    }
}

TEST_CASE("a peer known by two names leaves once") {
    Simulator sim;
    const Machine a(sim, "a");
    const Machine b(sim, "b");
    sim.alias("other", b);
    REQUIRE((answers(a.refAt("b")) && answers(a.refAt("other")) && answers(b.refAt("a"))));
    b->shutdown();
    sim.advance(1min);
    CHECK(a.events == "+-");
}

TEST_CASE("an env that dials itself by another name is no peer of its own") {
    Simulator sim;
    const Machine a(sim, "a");
    CHECK(answers(a.refAt("localhost")));
    CHECK(a.events.empty());
}

// The owner sends `ref` to the broker, which passes it to the third.
ServiceRef passOn(Simulator& sim, const ServiceRef& ref, const Machine& owner,
                  const Machine& broker, const Machine& third) {
    owner.refTo(broker).send(Meet{ref});
    sim.runUntilQuiet();
    broker.refTo(third).send(Meet{broker.met.at(0)});
    sim.runUntilQuiet();
    return third.met.at(0);
}

TEST_CASE("a ref handed to a third party reaches its owner without the broker") {
    Simulator sim;
    Machine owner(sim, "owner");
    Machine broker(sim, "broker");
    const Machine third(sim, "third");
    const ServiceRef unnamed = owner.spawn(owner);
    const ServiceRef ref = passOn(sim, unnamed, owner, broker, third);
    broker.crash();
    ref.askSync(Echo{.number = 7});
    CHECK(owner.numbers == std::vector{7});
    CHECK(ref.peer() == owner->peer());
}

TEST_CASE("an owner that cannot be dialled is reached only over connections that it opened") {
    for (const bool listensOnLoopback : {false, true}) {
        CAPTURE(listensOnLoopback);
        Simulator sim;
        const Machine owner(sim, "owner",
                            {.advertiseAddress = "127.0.0.1",
                             .port = listensOnLoopback ? std::optional(port) : std::nullopt});
        const Machine broker(sim, "broker");
        const Machine third(sim, "third");
        const ServiceRef ref = passOn(sim, owner.own, owner, broker, third);
        CHECK(answers(broker.met.at(0)));

        const Duration start = sim.now();
        const RpcError error = errorOf(ref.ask(Echo{}));
        CHECK(sim.now() == start);
        CHECK(error.code() == Errc::Unreachable);
        CHECK(mentions(error.what(), listensOnLoopback ? "loopback" : "client mode"));
        CHECK(third.numbers.empty());

        owner.refTo(third).send(Note{});
        sim.runUntilQuiet();
        CHECK(answers(ref));
    }
}

TEST_CASE("a loopback address is still dialled on its own host") {
    Simulator sim;
    const Machine owner(sim, "host", {.advertiseAddress = "127.0.0.1", .port = 1});
    const Machine broker(sim, "host");
    const Machine third(sim, "host", {});
    owner.refTo(broker).send(Meet{owner.own});
    third.refTo(broker).send(Meet{third.own});
    sim.runUntilQuiet();
    const bool ownerIsFirst = broker.met.at(0).peer() == owner->peer();
    broker.met.at(ownerIsFirst ? 1 : 0).send(Meet{broker.met.at(ownerIsFirst ? 0 : 1)});
    sim.runUntilQuiet();
    third.met.at(0).askSync(Echo{.number = 7});
    CHECK(owner.numbers == std::vector{7});
}

TEST_CASE("an address that a peer merely claims attracts none of its owner's traffic") {
    Simulator sim;
    const Machine hub(sim, "hub");
    const Machine owner(sim, "owner");
    const Machine twin(sim, "twin", {.advertiseAddress = "owner", .port = port});
    twin.refTo(hub).send(Meet{twin.own});
    sim.runUntilQuiet();
    hub.met.at(0).askSync(Echo{.number = 1});
    hub.refTo(owner).askSync(Echo{.number = 2});
    hub.met.at(0).askSync(Echo{.number = 3});
    CHECK(twin.numbers == std::vector{1, 3});
    CHECK(owner.numbers == std::vector{2});
}

TEST_CASE("a ref from a peer that claims the receiver's own address still leads to that peer") {
    Simulator sim;
    const Machine hub(sim, "hub");
    const Machine twin(sim, "twin", {.advertiseAddress = "hub", .port = port});
    sim.alias("front", hub);
    twin.refAt("front").send(Meet{twin.own});
    sim.runUntilQuiet();
    hub.met.at(0).askSync(Echo{.number = 1});
    CHECK(twin.numbers == std::vector{1});
    CHECK(hub.numbers.empty());
}

TEST_CASE("a named ref reaches a restarted peer, and an unnamed one never does") {
    Simulator sim;
    Machine owner(sim, "owner");
    const Machine holder(sim, "holder");
    const auto introduce = [&] {
        owner.refTo(holder).send(Meet{owner.spawn(owner)});
        sim.runUntilQuiet();
        owner.refTo(holder).send(Meet{owner.own});
        sim.runUntilQuiet();
    };
    introduce();
    owner.restart();
    introduce();
    CHECK_FALSE(answers(holder.met.at(0)));
    holder.met.at(0).send(Note{});
    sim.runUntilQuiet();
    CHECK(owner.numbers.empty());
    CHECK(holder.lostSends() == 1);
    CHECK(answers(holder.met.at(1)));
    CHECK(answers(holder.met.at(2)));
}

TEST_CASE("a remote ref reaches the next endpoint to bear its name") {
    Simulator sim;
    Machine owner(sim, "owner");
    const Machine holder(sim, "holder");
    const ServiceRef ref = holder.refTo(owner);
    REQUIRE(answers(ref));
    owner->stop(owner.own);
    CHECK_FALSE(errorOf(ref.ask(Echo{})).mayHaveRun());
    owner.setUp("actor", owner);
    CHECK(answers(ref));
}

} // namespace simulated_identity_test
